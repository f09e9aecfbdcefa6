"""What opsmith raises and warns about."""


class Error(Exception):
    """Something is wrong with what the user gave: a file, an array, an option or an operator."""


class UnsupportedError(Error):
    """The input is valid, but opsmith does not implement it."""


class KernelError(Error):
    """A kernel misuses the kernel language."""


class FallbackWarning(UserWarning):
    """Part of a model runs on the slow reference backend."""
