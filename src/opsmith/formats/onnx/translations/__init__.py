"""ONNX operators that are not one of ours as they stand, by family. Every module in this folder is imported.

The reader has checked a node's attributes and input count against its opset. So where an attribute became an input,
whichever is present is the right one, and only a change of meaning needs `node.version`.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
