"""The built-in operators. Every module in this folder is imported, so a new file needs no mention anywhere."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
