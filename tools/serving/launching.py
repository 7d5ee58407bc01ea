"""From `Flags` to a running broker."""

import gc
import resource
from contextlib import suppress

from logbroker.tools.serving.flags import Flags
from logbroker.tools.serving.logs import logging_to_stderr


def launch(flags: Flags) -> None:
    """Returns once the broker has stopped."""
    with logging_to_stderr(flags.log_format, flags.log_level):
        gc.disable()  # Nearly all that imports build is kept, and walking it would take a tenth of the start.
        try:
            import trio

            from logbroker.tools.serving import checks, running

            gc.freeze()
        finally:
            gc.enable()
        with suppress(ValueError, OSError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        trio.run(running.run, *checks.plan(flags))
