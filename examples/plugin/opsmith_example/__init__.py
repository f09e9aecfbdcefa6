"""An example plug-in for opsmith. The entry points in pyproject.toml are all that announces it."""
