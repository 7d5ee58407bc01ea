"""confluent-kafka's share consumer behind the command line that crew.py describes. It cannot renew a lock."""

import os
import sys
import threading
import time

from confluent_kafka import AcknowledgeType, ShareConsumer


def say(name, event, job):
    count = dict(job.headers() or ()).get("lb-count", b"1").decode()
    line = f"{name} {event} {job.value().decode()} {job.delivery_count()} {count} {time.time_ns() // 10**6}\n"
    os.write(sys.stdout.fileno(), line.encode())


def main(bootstrap, queue, name, topics):
    (reading_input := threading.Thread(target=sys.stdin.read, daemon=True)).start()
    settings = {"bootstrap.servers": bootstrap, "group.id": queue, "client.id": name, "log_level": 3}
    with ShareConsumer(settings | {"share.acknowledgement.mode": "explicit", "max.poll.records": 5}) as consumer:
        consumer.subscribe(topics.split(","))
        while reading_input.is_alive():
            accepted = []
            for job in (jobs := consumer.poll(0.1)):
                say(name, "took", job)
                order, is_first = job.value().partition(b":")[0], job.delivery_count() == 1
                if order == b"hang" and is_first:
                    reading_input.join()
                    return
                if order == b"fail" or (order == b"release" and is_first):
                    consumer.acknowledge(job, AcknowledgeType.RELEASE)
                elif order == b"reject":
                    consumer.acknowledge(job, AcknowledgeType.REJECT)
                else:
                    time.sleep(0.01 if order == b"slow" else 0)
                    consumer.acknowledge(job, AcknowledgeType.ACCEPT)
                    accepted.append(job)
            if len(jobs):
                stored = {(each.topic, each.partition) for each, error in consumer.commit_sync().items() if not error}
                for job in accepted:
                    if (job.topic(), job.partition()) in stored:
                        say(name, "accepted", job)


if __name__ == "__main__":
    main(*sys.argv[1:])
