"""The one error that bad input raises."""


class CycleCoTError(ValueError):
    """Input that cannot be used. The message names the cause and the way out, and commands print it alone."""


class OutOfReachError(CycleCoTError):
    """A model or a dataset cannot be had on this machine, and may be on another."""
