"""Measures how long one turn of a large group holds the event loop: `python -m tests.coordinators.large_group`.

The figures are CPU time, and include encoding the turn's records.
"""

import time
from random import Random

from tests.coordinators.members import Modern
from tests.coordinators.story import Story

MEMBERS, TOPICS, PARTITIONS = 1000, 100, 100


class TimedStory(Story):
    def __init__(self):
        super().__init__()
        self.turns_ms = []

    def play(self, event):
        began = time.thread_time()
        answer = super().play(event)
        self.turns_ms.append((time.thread_time() - began) * 1000)
        return answer


def measure(assignor, topics_each):
    story, random, names = TimedStory(), Random(1), [f"topic-{number}" for number in range(TOPICS)]
    for number, name in enumerate(names):
        story.catalog.put(name, number.to_bytes(16), PARTITIONS)
    members = [
        Modern(story, f"member-{number}", random.sample(names, topics_each), server_assignor=assignor)
        for number in range(MEMBERS)
    ]

    def report(what):
        story.turns_ms.clear()
        rounds = 0
        while not rounds or story.state != "Stable":
            rounds += 1
            for member in members:
                member.step()
                story.wait(1 / MEMBERS)
        turns = sorted(story.turns_ms)
        print(
            f"{assignor}, {topics_each} topics each, {what}: stable after {rounds} heartbeats a member;",
            f"median turn {turns[len(turns) // 2]:.2f} ms, longest {turns[-1]:.0f} ms",
        )

    report("all join")
    members.pop(0).stop()
    report("one leaves")


if __name__ == "__main__":
    for case in ("uniform", TOPICS), ("range", TOPICS), ("uniform", 20):
        measure(*case)
