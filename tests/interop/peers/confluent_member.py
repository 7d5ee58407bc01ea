"""confluent-kafka behind the command line that members.py describes. It commits by itself before it lets go."""

import os
import select
import sys

from confluent_kafka import Consumer, KafkaException


def main(bootstrap, topic, group, name, protocol, assignor, instance):
    def say(event, topic, partition, value="-"):
        os.write(sys.stdout.fileno(), f"{name} {event} {topic} {partition} {value}\n".encode())

    def announce(event):
        return lambda _, partitions: [say(event, each.topic, each.partition) for each in partitions]

    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": group,
        "client.id": name,
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
    }
    if protocol == "consumer":
        settings["group.remote.assignor"] = assignor
    else:
        settings |= {"partition.assignment.strategy": assignor, "heartbeat.interval.ms": 200}
    if instance:
        settings["group.instance.id"] = instance
    consumer = Consumer(settings)
    consumer.subscribe([topic], on_assign=announce("assigned"), on_revoke=announce("revoked"), on_lost=announce("lost"))
    while not select.select([sys.stdin], [], [], 0)[0]:
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        say("handled", message.topic(), message.partition(), message.value().decode())
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
