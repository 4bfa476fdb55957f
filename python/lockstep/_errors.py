"""The exceptions, one for each exit status of the commands."""


class Error(Exception):
    """A command did not succeed. The text is the one that it prints in a shell."""


class Refusal(Error, ValueError):
    """The input was refused before any training. The text names the place and the fix."""


class Failure(Error, RuntimeError):
    """A run began and did not finish."""
