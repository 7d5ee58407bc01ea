"""A feed in which each post is copied to its author's followers. A star's 3,000 copies delay nobody else's.

Run it as it is, or pass `--bootstrap HOST:PORT` to use a broker of your own.
"""

import argparse
import tempfile
from collections import Counter

import trio

import logbroker

FOLLOWERS = {"star": [f"fan-{number}" for number in range(3000)], "ada": ["bo", "cy", "di"], "bo": ["ada", "cy"]}


async def main(broker) -> None:
    timelines: dict[str, list[str]] = {}
    delivered: Counter[str] = Counter()
    star_is_under_way = trio.Event()

    async def deliver(job: logbroker.Job) -> None:
        await trio.sleep(0.005)  # A write to the follower's timeline.
        author = job.value["author"]
        timelines.setdefault(job.target, []).append(job.value["text"])
        delivered[author] += 1
        if delivered["star"] == 100:
            star_is_under_way.set()
        if delivered[author] == len(FOLLOWERS[author]):
            print(f"All {delivered[author]} followers have {author}'s post; star's has reached {delivered['star']}.")

    async def post(author: str, text: str) -> None:
        await feed.fan_out({"author": author, "text": text}, FOLLOWERS[author])
        print(f"{author} has posted; star's has reached {delivered['star']}.")

    async def post_after_the_star(author: str) -> None:
        await star_is_under_way.wait()
        await post(author, f"Hello from {author}")

    async with broker as lb:
        # Two lanes. A fan-out of more than 100 goes to the second, which gets only the workers that the first leaves.
        lanes = ["example-feed-live", "example-feed-bulk"]
        await lb.create_queue("example-feed", topics=lanes, heavy_fan_out=100, exist_ok=True)
        feed = lb.queue("example-feed")
        await post("star", "My new album is out")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(post_after_the_star, "ada")
            nursery.start_soon(post_after_the_star, "bo")
            await feed.work(deliver, workers=16, until_empty=True)
        print(f"Wrote {sum(map(len, timelines.values()))} entries to {len(timelines)} timelines.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstrap", metavar="HOST:PORT")
    bootstrap = parser.parse_args().bootstrap
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, logbroker.connect(bootstrap) if bootstrap else logbroker.embedded(folder))
