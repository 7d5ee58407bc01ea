"""A broker in a thread and event loop of its own, which goes on serving whatever the rest of the process does."""

import logging
import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import trio

from logbroker.broker import Broker, Config, Seams, descriptor_limit, open_broker
from logbroker.client.errors import LogbrokerError
from logbroker.metadata.store import CannotServe
from logbroker.server.login.startup import LoginSetup
from logbroker.server.network import Address

logger = logging.getLogger(__name__)

_ARGUMENTS = {
    "--data-dir": "path",
    "--listen": "`listen`",
    "--auth": "`user` and `password`",
    "--no-auth": "no_auth=True",
    "Set LB_ADMIN_PASSWORD": 'Pass user="admin" and a password',
}


class BrokerThread:
    """Nothing here waits: the caller waits on the two futures in its own way."""

    def __init__(
        self, folder: Path, listen: tuple[str, int], seams: Seams, auth: bool = False, setup: LoginSetup | None = None
    ) -> None:
        self.started: Future[Broker | None] = Future()
        """None if it stopped first."""
        self.stopped: Future[LogbrokerError | None] = Future()
        """Why, unless it was told to. By then, the folder and the port are free."""
        # The other half of the descriptors is left to the program.
        self._config = Config(
            folder,
            Address(*listen),
            max_descriptors=descriptor_limit() // 2,
            auth=auth,
            login_setup=setup or LoginSetup(),
        )
        self._seams = seams
        self._process = os.getpid()
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        self._told_to_stop = trio.Event()
        self._scope = trio.CancelScope()
        self._thread = threading.Thread(target=self._run, name="logbroker broker", daemon=True)

    @property
    def is_ours(self) -> bool:
        """Not in a forked child, which must leave the broker to its parent."""
        return os.getpid() == self._process

    def start(self) -> None:
        self._thread.start()

    def stop(self, *, in_good_order: bool = True) -> None:
        """In good order, it first finishes and answers the writes in flight. Otherwise it stops as in a crash."""

        def tell(token: Future[trio.lowlevel.TrioToken]) -> None:
            with suppress(trio.RunFinishedError):
                token.result().run_sync_soon(self._told_to_stop.set if in_good_order else self._scope.cancel)

        self._token.add_done_callback(tell)

    def join(self) -> LogbrokerError | None:
        """Waits for `stopped`, and for the thread."""
        self._thread.join()
        return self.stopped.result()

    def _run(self) -> None:
        failure = None
        try:
            trio.run(self._serve)
        except BaseException as error:
            failure = _explained(error, had_started=self.started.done())
        if not self.started.done():
            self.started.set_result(None)
        elif failure:
            logger.error("%s", failure)  # The program may be too busy to be told for a long while.
        self.stopped.set_result(failure)

    async def _serve(self) -> None:
        self._token.set_result(trio.lowlevel.current_trio_token())
        with self._scope:
            async with open_broker(self._config, self._seams) as broker:
                self.started.set_result(broker)
                await self._told_to_stop.wait()


def _explained(error: BaseException, had_started: bool) -> LogbrokerError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    what = "the embedded broker stopped" if had_started else "the embedded broker cannot start"
    if not isinstance(error, CannotServe):
        failure = LogbrokerError(f"{what}: {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure
    advice = error.advice
    for flag, argument in _ARGUMENTS.items():
        advice = advice.replace(flag, argument)
    return LogbrokerError(f"{what}: {error}\n{'Open it with `lb serve`. ' * ('--' in advice)}{advice}")
