"""Arm NN's layers as opsmith's operators. Importing a module registers its translations."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
