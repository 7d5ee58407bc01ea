"""A key lands on the same partition from our producer as from the Java client."""

import subprocess
from random import Random

import trio

import logbroker
from tests.support import peers
from tests.support.kafka import java_command
from tests.support.outside import unique

PARTITION_COUNTS = (2, 3, 7, 12, 50, 64)


def varied_keys():
    """Text and bytes of every length up to 64, so that the hash ends on each of its four tails, and some long ones."""
    random = Random(0)
    alphabets = ["abcXYZ019-_ ", "aéøßÿ\x00\x7f\x80", "風力タービン", "a🌬🔋e\u0301"]
    keys = [f"turbine-{n}" for n in range(500)] + [bytes([n]) for n in range(256)]
    for length in [*range(65), 255, 256, 257, 4099]:
        keys += [b"\x00" * length, b"\xff" * length, *(random.randbytes(length) for _ in range(16))]
        keys += ["".join(random.choices(alphabet, k=length)) for alphabet in alphabets * 4]
    return keys


def placed_by_java(bootstrap, sends):
    lines = [
        f"{topic} text {key.encode('utf-16-be').hex()}" if isinstance(key, str) else f"{topic} bytes {key.hex()}"
        for topic, key in sends
    ]
    command = [*java_command("PlaceKeys", peers.java_client_classpath()), bootstrap]
    done = subprocess.run(command, input="\n".join(lines), stdout=subprocess.PIPE, text=True, timeout=90, check=True)
    return [int(partition) for partition in done.stdout.split()]


async def test_a_key_lands_where_the_java_client_puts_it(bootstrap):
    topics = {unique("keys"): count for count in PARTITION_COUNTS}
    sends = [(topic, key) for key in varied_keys() for topic in topics]
    async with logbroker.connect(bootstrap) as lb:
        for topic, count in topics.items():
            await lb.create_topic(topic, partitions=count)
        async with lb.producer() as producer:
            receipts = [await producer.send(topic, None, key=key) for topic, key in sends]
            ours = [(await receipt.wait()).partition for receipt in receipts]
    theirs = await trio.to_thread.run_sync(placed_by_java, bootstrap, sends)

    assert [(*send, our, their) for send, our, their in zip(sends, ours, theirs, strict=True) if our != their] == []
    used = {(topic, partition) for (topic, _), partition in zip(sends, ours, strict=True)}
    assert len(used) == sum(PARTITION_COUNTS)
