"""A queue's settings, declared once. To Kafka's clients they are the configuration of a share group."""

from logbroker.metadata.setting import Kind, Setting
from logbroker.wire import queue_calls as names
from logbroker.wire.topic_names import MAX_TOPIC_CHARS

_DAY_MS = 86_400_000

ATTEMPTS = Setting(
    names.ATTEMPTS, Kind.INT, "5", least=1, most=2**15 - 1,
    meaning="How often a job is handed out before it becomes a dead letter.",
)  # fmt: skip
VISIBILITY_MS = Setting(
    names.VISIBILITY_MS, Kind.INT, "30000", least=100, most=_DAY_MS,
    meaning="How long a worker may hold a job without renewing its lock.",
)  # fmt: skip
RETRY_AFTER_MS = Setting(
    names.RETRY_AFTER_MS, Kind.LONG, "1000", least=0, most=365 * _DAY_MS,
    meaning="The wait after a job's first failure. It doubles with each further one, plus up to 10% at random.",
)  # fmt: skip
MAX_RETRY_AFTER_MS = Setting(
    names.MAX_RETRY_AFTER_MS, Kind.LONG, "3600000", least=0, most=365 * _DAY_MS,
    meaning="Where the doubling stops. It never shortens the first wait.",
)  # fmt: skip
DEAD_LETTER = Setting(
    names.DEAD_LETTER, Kind.STRING, "", max_chars=MAX_TOPIC_CHARS,
    meaning="The topic for dead letters. Unless it is set, the queue's name and `.dead`.",
)  # fmt: skip
MATCH = Setting(
    names.MATCH, Kind.STRING, "", max_chars=255,
    form=(r"(?:\*|#|[^.*#]*)(?:\.(?:\*|#|[^.*#]*))*", "words parted by dots, of which `*` and `#` stand alone"),
    meaning="Only records whose key fits this pattern are jobs: `*` is one word, and `#` any number of them.",
)  # fmt: skip
COMBINE_MS = Setting(
    names.COMBINE_MS, Kind.INT, "0", least=0, most=_DAY_MS,
    meaning="Writes to one key within this long of the first become one job. 0 is off.",
)  # fmt: skip
RATE = Setting(
    names.RATE, Kind.INT, "0", least=0, most=1_000_000,
    meaning="The most jobs that are handed out in any second, over all brokers. 0 is no limit.",
)  # fmt: skip
HEAVY_FAN_OUT = Setting(
    names.HEAVY_FAN_OUT, Kind.INT, "1000", least=1,
    meaning="Our client sends a fan-out of more jobs than this to the lowest lane.",
)  # fmt: skip
MAX_WAITING = Setting(
    names.MAX_WAITING, Kind.LONG, "0", least=0,
    meaning="New jobs are refused while this many are waiting or delayed, over all lanes. 0 is no limit.",
)  # fmt: skip
START = Setting(
    names.START, Kind.STRING, "latest", choices=("earliest", "latest"),
    meaning="Where a topic is started when it joins the queue. `lb queue create` sets `earliest`.",
)  # fmt: skip
ISOLATION = Setting(
    "share.isolation.level", Kind.STRING, "read_committed", choices=("read_committed",),
    meaning="A record in a transaction becomes a job only once that is committed. There is no other level.",
)  # fmt: skip

_WITHOUT_EFFECT = (
    Setting("errors.deadletterqueue.copy.record.enable", Kind.BOOLEAN, "true"),
    Setting("share.assignment.interval.ms", Kind.INT, "0", least=0),
    Setting("share.assignor.offload.enable", Kind.BOOLEAN, "false"),
    Setting("share.heartbeat.interval.ms", Kind.INT, "1000", least=1),
    Setting("share.partition.max.record.locks", Kind.INT, "50000", least=1),
    Setting("share.renew.acknowledge.enable", Kind.BOOLEAN, "true"),
    Setting("share.session.timeout.ms", Kind.INT, "45000", least=1),
)

QUEUE_SETTINGS = {
    setting.name: setting
    for setting in (
        ATTEMPTS, VISIBILITY_MS, RETRY_AFTER_MS, MAX_RETRY_AFTER_MS, DEAD_LETTER, MATCH, COMBINE_MS, RATE,
        HEAVY_FAN_OUT, MAX_WAITING, START, ISOLATION, *_WITHOUT_EFFECT,
    )
}  # fmt: skip
