"""How our operators are written in ONNX, by family. Every module in this folder is imported.

A rewrite builds an operator from others and from `standard` nodes, before transposes cancel. A spelling comes after
that, so it suits an operator that a transpose can pass. Either refuses a variant with `UnsupportedError`, and then the
operator's `compose` serves, if it has one.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
