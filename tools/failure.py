"""The error with which a command ends."""


class Failure(Exception):
    """Printed as `error: cause`, then the advice on a line of its own. The exit status is 1."""

    def __init__(self, cause: str, advice: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.advice = advice
