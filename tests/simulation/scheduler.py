"""Control over trio's scheduler: the same order for the same seed, and processes that can be frozen."""

import contextvars
import gc
import random
import uuid
from unittest.mock import patch

import trio
import trio.testing
from trio._core import _run  # Trio keeps these hooks for Hypothesis, and has no public ones.

PROCESS = contextvars.ContextVar("process", default=None)


class Freezer(trio.abc.Instrument):
    """A frozen process runs no step at all, while its timers fall due behind its back, as under SIGSTOP."""

    def __init__(self):
        self._held = {}

    def freeze(self, process):
        self._held.setdefault(process, [])

    def thaw(self, process):
        _run.GLOBAL_RUN_CONTEXT.runner.runq.extend(self._held.pop(process, []))

    def task_scheduled(self, task):
        if self._held and (held := self._held.get(task.context.get(PROCESS))) is not None:
            held.append(_run.GLOBAL_RUN_CONTEXT.runner.runq.pop())


def _seeded_uuid():
    return uuid.UUID(int=random.getrandbits(128))


def run_seeded(seed, main):
    """Runs `main()` on a mock clock. Everything that it does depends on the seed alone."""
    outer_state = random.getstate()
    random.seed(seed)  # The client's jitter.
    _run._r.seed(seed)
    _run._ALLOW_DETERMINISTIC_SCHEDULING = True
    gc.disable()  # It would finalize things at moments that the seed does not decide.
    try:
        with (
            patch("logbroker.client.membership.server_side.uuid4", _seeded_uuid),
            patch("logbroker.client.queues.ids.uuid4", _seeded_uuid),
        ):
            return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        gc.enable()
        _run._ALLOW_DETERMINISTIC_SCHEDULING = False
        random.setstate(outer_state)
