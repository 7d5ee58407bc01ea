"""The errors with which a command ends."""


class Failure(Exception):
    """Printed as `error: cause`, then the advice on a line of its own."""

    exit_status = 1

    def __init__(self, cause: str, advice: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.advice = advice


class BadFlag(Failure):
    """A mistake in the settings of `lb serve`, worded as typer words those of the other commands."""

    exit_status = 2

    def __init__(self, flag: str, problem: str) -> None:
        super().__init__(f"Invalid value for {flag}: {problem}", "See `lb serve --help`.")


def first_cause(error: BaseException) -> BaseException:
    """The error itself, or the first within its groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
