"""The errors that the command line prints as one message, with no traceback."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and says what to do."""


class DivergedError(ArithmeticError):
    """Training produced a value that is not finite."""
