"""Running a command for each job. No shell is involved, and nothing of the job is among the command's arguments."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TextIO

import trio

from logbroker.client.background import plain_nursery
from logbroker.client.errors import LogbrokerError, Reject
from logbroker.client.queues.calling import caller_of
from logbroker.client.queues.job import TARGET, Job, id_of
from logbroker.tools import rendering
from logbroker.tools.failure import Failure
from logbroker.tools.session import write_out
from logbroker.tools.terminal import printable

REJECT_STATUS = os.EX_DATAERR
MAX_RESULT_BYTES = 1_000_000
_MAX_VARIABLE_BYTES = 4096
_TAIL_BYTES = 800
_PIPE_BYTES = 2**16
_LARGEST_PIPE_BYTES = 2**20
_LINGER_S = 1
"""For the children of a command that has exited to finish writing."""
_TERMINATE_S = 1


class CommandError(LogbrokerError):
    """It failed this job."""


class CannotGoOn(Exception):
    """No other job would fare better. Its cause is the error to end with."""


class CannotStart(CannotGoOn):
    """The job has not been touched."""


class Command:
    def __init__(self, words: list[str], queue: str) -> None:
        if why := _why_it_cannot_start(words[0]):
            raise _cannot_start(words[0], why)
        self._words = words
        self._queue = queue
        self._inherited = {name: value for name, value in os.environ.items() if not name.startswith("LB_JOB_")}

    async def run(self, job: Job) -> str | bytes | None:
        """Raises CommandError, Reject or CannotGoOn. However it ends, nothing is left of the process group."""
        is_call = caller_of(job, self._queue) is not None
        result, tail = bytearray(), bytearray()
        out, err = _Lines(sys.stdout), _Lines(sys.stderr)

        async def keep_result(data: bytes) -> None:
            result.extend(data[: MAX_RESULT_BYTES + 1 - len(result)])

        async def keep_tail(data: bytes) -> None:
            tail[:] = (tail + data)[-_TAIL_BYTES:]
            await err.write(data)

        process = await self._start(job)
        assert process.stdout
        assert process.stderr
        try:
            pumps = _Pump(process.stdout, keep_result if is_call else out.write), _Pump(process.stderr, keep_tail)
            async with plain_nursery() as nursery:
                for pump in pumps:
                    nursery.start_soon(pump.run)
                status = await process.wait()
                for pump in pumps:
                    pump.stop_in(_LINGER_S)
        except* OSError as group:  # Our own output is closed or full.
            raise CannotGoOn from group.exceptions[0]
        finally:
            with trio.CancelScope(shield=True):
                await _end(process)
                await process.stdout.aclose()
                await process.stderr.aclose()
        if status:
            error = ": ".join(filter(None, (_spell_status(status), tail.decode(errors="replace").strip())))
            raise (Reject if status == REJECT_STATUS else CommandError)(error)
        if len(result) > MAX_RESULT_BYTES:
            raise Reject(f"the command's output is over the {MAX_RESULT_BYTES:,} bytes that a result may have")
        try:
            return result.decode() if is_call else None
        except UnicodeDecodeError:
            return bytes(result)

    async def _start(self, job: Job) -> trio.Process:
        try:
            # A file and not a pipe: the command need not read it, and never sees half a job if we are killed.
            with open(os.memfd_create("job"), "w+b") as stdin:  # noqa: ASYNC230 - it is in memory.
                stdin.write(rendering.as_input(job))
                stdin.seek(0)
                return await trio.lowlevel.open_process(
                    self._words,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=self._inherited | _variables(job, self._queue),
                    start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
                )
        except OSError as error:
            raise CannotStart from _cannot_start(self._words[0], error.strerror or str(error))


class _Pump:
    """Reads a pipe to its end, or until it is stopped: a child may hold it open for ever. Then it gives `b""`."""

    def __init__(self, pipe: trio.abc.ReceiveStream, take: Callable[[bytes], Awaitable[None]]) -> None:
        self._fd: int = pipe.fileno()  # type: ignore[attr-defined]
        self._take = take
        self._waiting = trio.CancelScope()
        self._deadline = math.inf

    def stop_in(self, seconds: float) -> None:
        self._waiting.deadline = self._deadline = trio.current_time() + seconds

    async def run(self) -> None:
        while trio.current_time() < self._deadline:
            with trio.move_on_at(self._deadline) as self._waiting:
                await trio.lowlevel.wait_readable(self._fd)
            with suppress(BlockingIOError):
                if not (data := os.read(self._fd, _PIPE_BYTES)):
                    break
                await self._take(data)
        else:
            with suppress(BlockingIOError):  # What the command wrote is not lost because our own reader was slow.
                await self._take(os.read(self._fd, _LARGEST_PIPE_BYTES))
        await self._take(b"")


class _Lines:
    """Passes output on in whole lines, so that those of commands that run together do not mix."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._rest = b""

    async def write(self, data: bytes) -> None:
        pending = self._rest + data
        end = (pending.rfind(b"\n") + 1) if data else len(pending)
        if len(pending) - end >= _PIPE_BYTES:
            end = len(pending)
        self._rest = pending[end:]
        if end:
            await write_out(pending[:end], self._stream)


async def _end(process: trio.Process) -> None:
    if process.poll() is None:
        _signal_group(process, signal.SIGTERM)
        with trio.move_on_after(_TERMINATE_S):
            await process.wait()
    _signal_group(process, signal.SIGKILL)
    with trio.move_on_after(_TERMINATE_S):  # We may have no right to kill it.
        await process.wait()


def _signal_group(process: trio.Process, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _variables(job: Job, queue: str) -> dict[str, str]:
    facts = {
        "QUEUE": queue,
        "ID": id_of(job),
        "ATTEMPT": job.attempt,
        "MAX_ATTEMPTS": job.max_attempts,
        "COUNT": job.count,
    }
    variables = {f"LB_JOB_{name}": str(fact) for name, fact in facts.items()}
    for name, raw in (("KEY", job.raw_key), ("TARGET", dict(job.headers).get(TARGET))):
        if raw is None:
            continue
        if len(raw) > _MAX_VARIABLE_BYTES:  # Cut short, it could pass for another.
            raise Reject(f"the {name.lower()} is over the {_MAX_VARIABLE_BYTES:,} bytes that LB_JOB_{name} may have")
        variables[f"LB_JOB_{name}_HEX"] = raw.hex()
        if printable(text := raw.decode(errors="surrogateescape")) == text:
            variables[f"LB_JOB_{name}"] = os.fsdecode(raw)
    return variables


def _spell_status(status: int) -> str:
    return f"exit status {status}" if status > 0 else f"signal {-status} ({signal.strsignal(-status)})"


def _why_it_cannot_start(program: str) -> str | None:
    """The usual reasons, found before any job has paid for them with an attempt."""
    if (path := shutil.which(program)) is None:
        return "it is not an executable file" if os.sep in program else "there is no such program on PATH"
    with suppress(OSError), open(path, "rb") as file:
        if named := re.match(rb"#![ \t]*([^ \t\n\0]+)", head := file.read(256)):
            if not os.access(named[1], os.X_OK):
                return f"its interpreter {os.fsdecode(named[1])!r} is missing"
        elif b"\0" not in head:
            return "it has no #! line"
    return None


def _cannot_start(program: str, why: str) -> Failure:
    advice = "Name a program, or a script with a valid #! line. For a shell's syntax, use -- sh -c '...'."
    return Failure(f"cannot start {program}: {why}", advice)
