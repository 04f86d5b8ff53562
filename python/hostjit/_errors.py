"""The exceptions that hostjit raises."""


class Error(Exception):
    """The base of every refusal."""

    __module__ = "hostjit"


class ProgramError(Error):
    """A program, its weights or the options to compile it with are wrong."""

    __module__ = "hostjit"


class ArgumentError(Error):
    """A call's arguments do not fit the program. Nothing has been written."""

    __module__ = "hostjit"


class RunError(Error):
    """A call failed midway: a bad index, a zero divisor, no memory."""

    __module__ = "hostjit"


class CancelledError(RunError):
    """A call was ended by its `CancelScope`."""

    __module__ = "hostjit"


class FallbackWarning(UserWarning):
    """The `torch.compile` backend leaves an operation to PyTorch."""

    __module__ = "hostjit"


class RetraceWarning(UserWarning):
    """A `jit` function is traced again and again."""

    __module__ = "hostjit"
