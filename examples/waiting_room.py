"""A waiting room: a crowd arrives at once, 500 a second are let in, and each can see its place in line.

Run it as it is, or pass `--bootstrap HOST:PORT` to use a broker of your own.
"""

import argparse
import tempfile

import trio

import logbroker

CROWD = 1500


async def show_place(ticket: logbroker.Ticket) -> None:
    """What a visitor's page would poll. A web server would keep `ticket.id` in a cookie, for `queue.ticket(id)`."""
    while (place := await ticket.position()).state == "waiting":
        wait = "" if place.wait_s is None else f", about {place.wait_s:.1f} s to go"
        print(f"{place.ahead} ahead of you{wait}")
        await trio.sleep(0.5)


async def main(broker) -> None:
    admitted: list[str] = []

    async def admit(job: logbroker.Job) -> None:
        admitted.append(job.value)

    async with broker as lb:
        # The broker keeps the rate, so it holds however many workers there are, on however many machines.
        await lb.create_queue("example-room", rate=500, exist_ok=True)
        room = lb.queue("example-room")
        async with trio.open_nursery() as crowd:
            for number in range(CROWD):
                crowd.start_soon(room.put, f"visitor-{number}")
        ticket = await room.put("you")
        print(f"The doors are shut, with {(await ticket.position()).ahead} ahead of you.")

        opened_at = trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(show_place, ticket)
            await room.work(admit, workers=64, until_empty=True)
            took_s = trio.current_time() - opened_at
        print(f"You were number {admitted.index('you') + 1}. Admitted {len(admitted)} in {took_s:.1f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstrap", metavar="HOST:PORT")
    bootstrap = parser.parse_args().bootstrap
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, logbroker.connect(bootstrap) if bootstrap else logbroker.embedded(folder))
