"""What the demo prints, and how it ends."""

import sys

import trio
import typer

from logbroker.client.background import plain_nursery
from logbroker.tools.failure import Failure
from logbroker.tools.session import run_loop, stop_signals
from logbroker.tools.terminal import print_json
from logbroker.tools.wind.children import temporary_broker
from logbroker.tools.wind.play import Figures, play


def run(scale: float, as_json: bool, stay: bool) -> None:
    """With `stay`, the broker and its console last until a signal."""
    is_over = False

    def tell(text: str) -> None:
        print(text, file=sys.stderr if as_json else sys.stdout, flush=True)

    async def show() -> None:
        nonlocal is_over
        async with temporary_broker() as broker:
            tell(f"The console is at {broker.console}\nOr, in another terminal: lb top -b {broker.bootstrap}\n")
            figures = await play(broker.bootstrap, scale, tell)
            if as_json:
                print_json(figures)
            else:
                tell(f"\n{summary(figures)}")
            if figures.lost:
                raise Failure(f"{figures.lost:,} readings were acknowledged but never written")
            is_over = True
            if stay:
                tell(f"\nThe console stays up at {broker.console} until Ctrl-C, which also removes the data.")
                await trio.sleep_forever()

    async def until_signalled() -> int:
        status = 0

        async def watch() -> None:
            nonlocal status
            number = await anext(signals)
            status = 0 if is_over else 128 + number
            nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(*stop_signals()) as signals:
            async with plain_nursery() as nursery:
                nursery.start_soon(watch)
                await show()
                nursery.cancel_scope.cancel()
        return status

    raise typer.Exit(run_loop(until_signalled, {}))


def summary(figures: Figures) -> str:
    acks = f"{figures.live_ack_median_ms:.1f} ms at the median, {figures.live_ack_p99_ms:.1f} ms at p99"
    rows = {
        "Sent": f"{figures.sent:,}",
        "Written": f"{figures.written:,}" + (f", and {figures.repeated:,} of them again" if figures.repeated else ""),
        "Lost": f"{figures.lost:,}",
        "Peak backlog": f"{figures.peak_backlog:,}",
        "Oldest live reading": f"{figures.oldest_live_s:.2f} s",
        "Live acknowledgements": acks,
    }
    return "\n".join(f"{name:23}{value}" for name, value in rows.items())
