"""Writes docs/settings.md from the declarations: `make docs`."""

from logbroker.metadata.queue_settings import QUEUE_SETTINGS
from logbroker.metadata.settings import BROKER_SETTINGS, TOPIC_SETTINGS

PAGE = """\
# Settings

<!-- Written by `make docs` from the declarations in logbroker/. -->

Settings keep Kafka's names; ours start with `lb.`. An unknown name is refused, with the nearest match. A change takes
effect at once and is kept across restarts. For the flags of `lb serve`, see [running.md](running.md).

## Topics

```sh
lb topic create readings -p 8 --set retention.ms=86400000
lb topic set readings lb.sync=interval
```

A topic that does not set one takes the broker setting in the last column, and failing that the default.

| Name | Default | Meaning | Broker setting |
|---|---|---|---|
{topic_rows}

Retention removes whole segments, so a record can outlive `retention.ms` by up to `segment.ms`. Both count from when
a record reached the broker, not from its timestamp: a backfill of old data does not expire on arrival.
[backlog.md](backlog.md) explains `lb.backlog.*` and `lb.closed`.

## Brokers

These, and the broker settings above, are changed with any Kafka admin client, for one broker or for all:

```sh
kafka-configs.sh --bootstrap-server 127.0.0.1:9092 --alter --entity-type brokers --entity-default \\
    --add-config num.partitions=4
```

| Name | Default | Meaning |
|---|---|---|
{broker_rows}

## Queues

`lb queue create` and `lb queue set` have flags for these, which [queues.md](queues.md) explains. To Kafka's admin
clients they are the settings of a group. Setting one for a name that is not in use makes a queue with no topics, and a
consumer group has no settings.

```sh
kafka-configs.sh --bootstrap-server 127.0.0.1:9092 --alter --group emails --add-config share.auto.offset.reset=earliest
```

| Name | Default | Meaning |
|---|---|---|
{queue_rows}

## Accepted, with no effect

These are checked and stored, so that tools written for Kafka work, but nothing reads them.

- Topics: {topic_names}.
- Brokers: the broker settings behind those, and {broker_names}.
- Queues: {queue_names}.
"""


def settings_page():
    topic = list(TOPIC_SETTINGS.values())
    defaults_for_topics = {setting.broker_name for setting in topic}
    broker = [setting for setting in BROKER_SETTINGS.values() if setting.name not in defaults_for_topics]

    def row(setting):
        default = "no limit" if setting.default == str(2**63 - 1) else f"`{setting.default}`"
        return f"| `{setting.name}` | {default if setting.default else 'none'} | {setting.meaning} |"

    def topic_row(setting):
        return row(setting) + (f" `{setting.broker_name}` |" if setting.broker_name else " none |")

    def unused(settings):
        return ", ".join(f"`{setting.name}`" for setting in settings if not setting.meaning)

    return PAGE.format(
        topic_rows="\n".join(topic_row(setting) for setting in topic if setting.meaning),
        broker_rows="\n".join(row(setting) for setting in broker if setting.meaning),
        queue_rows="\n".join(row(setting) for setting in QUEUE_SETTINGS.values() if setting.meaning),
        queue_names=unused(QUEUE_SETTINGS.values()),
        topic_names=unused(topic),
        broker_names=unused(broker),
    )


if __name__ == "__main__":
    print(settings_page(), end="")
