"""The errors that the command line prints as one message, with no traceback."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and says what to do."""


class HostError(ConnectionError):
    """Another process of the run is gone."""


class DivergedError(ArithmeticError):
    """Training produced a value that is not finite."""
