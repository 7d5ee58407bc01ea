"""The loop of `lb top`. Asking and drawing are apart, so a broker that does not answer cannot freeze the screen."""

import os
import shutil
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import trio

from logbroker.client.client import Client
from logbroker.client.errors import LogbrokerError
from logbroker.tools.session import write_out
from logbroker.tools.watching.screen import Look, Screen

_REDRAW_S = 0.25
# The alternate screen, with no cursor and no wrapping.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"


async def watch(lb: Client, group: str | None, interval_s: float) -> None:
    """Until `q` is pressed. Only the first answer must come: after that, trouble is shown and outlived."""
    screen = Screen(lb.bootstrap, interval_s)
    screen.note(await lb.lag(group), trio.current_time())
    with _whole_terminal() as has_keys:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_ask, lb, group, interval_s, screen)
            nursery.start_soon(_draw, screen)
            if has_keys:
                await _until_quit()
                nursery.cancel_scope.cancel()


async def _ask(lb: Client, group: str | None, interval_s: float, screen: Screen) -> None:
    while True:
        await trio.sleep(interval_s)
        try:
            screen.note(await lb.lag(group), trio.current_time())
        except LogbrokerError as error:
            screen.note_trouble(str(error))


async def _draw(screen: Screen) -> None:
    encoding, colour = sys.stdout.encoding, not os.environ.get("NO_COLOR")
    drawn = None
    while True:
        look = Look(*shutil.get_terminal_size(), colour, encoding.lower().startswith("utf"))
        lines = screen.lines(look, trio.current_time())
        if drawn != (drawn := (look, lines)):
            # Erasing comes first on each line, as after a full line it would take the last character too.
            frame = "".join(f"\x1b[{row + 1}H\x1b[2K{line}" for row, line in enumerate(lines))
            rest = f"\x1b[{len(lines) + 1}H\x1b[J" if len(lines) < look.height else ""
            await write_out((frame + rest).encode(encoding, "replace"))
        await trio.sleep(_REDRAW_S)


async def _until_quit() -> None:
    while True:
        await trio.lowlevel.wait_readable(sys.stdin)
        keys = os.read(sys.stdin.fileno(), 1024)
        if not keys or b"q" in keys.lower():
            return


@contextmanager
def _whole_terminal() -> Iterator[bool]:
    """Gives whether keys can be read. A terminal that has hung up needs no putting back."""

    def show(codes: str) -> None:
        with suppress(OSError):
            os.write(sys.stdout.fileno(), codes.encode())

    def set_mode(mode: list[Any]) -> None:
        with suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)

    with ExitStack() as stack:
        if has_keys := bool(sys.stdin and sys.stdin.isatty()):
            stack.callback(set_mode, termios.tcgetattr(sys.stdin))
            tty.setcbreak(sys.stdin)
            mode = termios.tcgetattr(sys.stdin)
            # Ctrl-Z would leave the shell on this screen.
            mode[tty.CC][termios.VSUSP] = os.fpathconf(sys.stdin.fileno(), "PC_VDISABLE")
            set_mode(mode)
        stack.callback(show, _LEAVE)
        show(_ENTER)
        yield has_keys
