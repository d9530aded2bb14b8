"""The one exception that vdiag raises on purpose."""


class InputError(ValueError):
    """The input or the request cannot be used. The message is one line that names the cause."""
