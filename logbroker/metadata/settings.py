"""Every topic and broker setting, declared once. Checks, DescribeConfigs and `docs/settings.md` come from here."""

from collections.abc import Mapping

from msgspec.structs import replace

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Topic
from logbroker.metadata.setting import Kind, Layers, Setting, list_items
from logbroker.wire import backlog_calls
from logbroker.wire.batch import MAX_DECOMPRESSED_BYTES
from logbroker.wire.errors import ErrorCode, KafkaError

MAX_TOPIC_PARTITIONS = 10_000
_NEVER = str(2**63 - 1)
_WEEK_MS = "604800000"

SYNC = Setting(
    "lb.sync", Kind.STRING, "always", "lb.sync", choices=("always", "interval"),
    meaning="`always`: reply after the records are synced to disk. `interval`: reply first, sync within `flush.ms`.",
)  # fmt: skip
FLUSH_MS = Setting(
    "flush.ms", Kind.LONG, "1000", "log.flush.interval.ms", least=0,
    meaning="With `lb.sync=interval`, how long a record may wait for its sync to begin.",
)  # fmt: skip
CLEANUP_POLICY = Setting(
    "cleanup.policy", Kind.LIST, "delete", "log.cleanup.policy", choices=("delete", "compact"),
    meaning="Retention applies only with `delete`. `compact` requires keys, and removes records that have a later one.",
)  # fmt: skip
DELETE_RETENTION_MS = Setting(
    "delete.retention.ms", Kind.LONG, "86400000", "log.cleaner.delete.retention.ms", least=0,
    meaning="How long a tombstone stays after compaction has first reached it.",
)  # fmt: skip
MIN_COMPACTION_LAG_MS = Setting(
    "min.compaction.lag.ms", Kind.LONG, "0", "log.cleaner.min.compaction.lag.ms", least=0,
    meaning="A segment is not compacted until this long after its last record arrived.",
)  # fmt: skip
MAX_COMPACTION_LAG_MS = Setting(
    "max.compaction.lag.ms", Kind.LONG, _NEVER, "log.cleaner.max.compaction.lag.ms", least=1,
    meaning="This long after its first record arrived, a segment is closed and compacted, whatever the dirty ratio.",
)  # fmt: skip
MIN_DIRTY_RATIO = Setting(
    "min.cleanable.dirty.ratio", Kind.DOUBLE, "0.5", "log.cleaner.min.cleanable.ratio",
    meaning="A partition is compacted once this share of its closed segments' bytes has never been.",
)  # fmt: skip
RETENTION_MS = Setting(
    "retention.ms", Kind.LONG, _WEEK_MS, "log.retention.ms", least=-1,
    meaning="A segment is deleted this long after its last record arrived. -1 keeps it for ever.",
)  # fmt: skip
RETENTION_BYTES = Setting(
    "retention.bytes", Kind.LONG, "-1", "log.retention.bytes",
    meaning="A partition's oldest segment is deleted if this much would remain. -1 is no limit.",
)  # fmt: skip
SEGMENT_BYTES = Setting(
    "segment.bytes", Kind.INT, str(2**30), "log.segment.bytes", least=2**20,
    meaning="A new segment begins when the current one would pass this size.",
)  # fmt: skip
SEGMENT_MS = Setting(
    "segment.ms", Kind.LONG, _WEEK_MS, "log.roll.ms", least=1,
    meaning="A new segment begins with the first record that arrives this long after the current one's first.",
)  # fmt: skip
MAX_MESSAGE_BYTES = Setting(
    "max.message.bytes", Kind.INT, "1048588", "message.max.bytes", least=0,
    meaning="The largest batch, as sent.",
)  # fmt: skip
MAX_DECOMPRESSED = Setting(
    "max.decompressed.message.bytes", Kind.INT, str(MAX_DECOMPRESSED_BYTES), "max.decompressed.message.bytes",
    least=1, most=MAX_DECOMPRESSED_BYTES,
    meaning="The most that a compressed batch may decompress to. It can only be lowered.",
)  # fmt: skip
TIMESTAMP_TYPE = Setting(
    "message.timestamp.type", Kind.STRING, "CreateTime", "log.message.timestamp.type",
    choices=("CreateTime", "LogAppendTime"),
    meaning="`CreateTime` keeps the producer's timestamps. `LogAppendTime` replaces them with the broker's clock.",
)  # fmt: skip
TIMESTAMP_BEFORE_MAX_MS = Setting(
    "message.timestamp.before.max.ms", Kind.LONG, _NEVER, "log.message.timestamp.before.max.ms", least=0,
    meaning="How far behind the broker's clock a timestamp may be.",
)  # fmt: skip
TIMESTAMP_AFTER_MAX_MS = Setting(
    "message.timestamp.after.max.ms", Kind.LONG, "3600000", "log.message.timestamp.after.max.ms", least=0,
    meaning="How far ahead of the broker's clock a timestamp may be.",
)  # fmt: skip

MIN_IN_SYNC = Setting(
    "min.insync.replicas", Kind.INT, "1", "min.insync.replicas", least=1,
    meaning="With fewer replicas in sync, nothing is committed. Unless it is set, a majority of the topic's replicas.",
)  # fmt: skip

BACKLOG_MAX_RECORDS = Setting(
    "lb.backlog.max.records", Kind.LONG, "-1", least=-1,
    meaning="The most records that the slowest group may leave unprocessed, over all partitions. -1 is no limit.",
)  # fmt: skip
BACKLOG_MAX_BYTES = Setting(
    "lb.backlog.max.bytes", Kind.LONG, "-1", least=-1,
    meaning="The same in bytes, as they are stored. -1 is no limit.",
)  # fmt: skip
BACKLOG_POLICY = Setting(
    "lb.backlog.policy", Kind.STRING, "reject", choices=("reject", "block", "drop-oldest"),
    meaning="At a backlog limit: `reject` the batch, `block` its producer, or `drop-oldest`.",
)  # fmt: skip
BACKLOG_GROUPS = Setting(
    "lb.backlog.groups", Kind.LIST, "",
    meaning="The groups and queues whose backlog counts. Unless it is set, all that read the topic.",
)  # fmt: skip
CLOSED = Setting(
    backlog_calls.CLOSED, Kind.STRING, "", max_chars=1000,
    meaning="While it is set, new records are refused, with this as the reason.",
)  # fmt: skip

_CODECS = ("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")
_GZIP_LEVELS = r"-1|\+?0*[1-9]", "-1, or from 1 to 9"
_REPLICAS = r"\*?|[0-9]+:[0-9]+(,[0-9]+:[0-9]+)*", "* or a list of PARTITION:BROKER"
THROTTLED_REPLICAS = ("follower.replication.throttled.replicas", "leader.replication.throttled.replicas")
"""Kafka's reassignment tool lists each moving replica in these. Here, any that is being added is throttled."""
_TOPIC_WITHOUT_EFFECT = (
    *(Setting(name, Kind.LIST, "", form=_REPLICAS, max_chars=2**15 - 1) for name in THROTTLED_REPLICAS),
    Setting("compression.gzip.level", Kind.INT, "-1", "compression.gzip.level", form=_GZIP_LEVELS),
    Setting("compression.lz4.level", Kind.INT, "9", "compression.lz4.level", least=1, most=17),
    Setting("compression.type", Kind.STRING, "producer", "compression.type", choices=_CODECS),
    Setting("compression.zstd.level", Kind.INT, "3", "compression.zstd.level", least=-(2**17), most=22),
    Setting("errors.deadletterqueue.group.enable", Kind.BOOLEAN, "false"),
    Setting("file.delete.delay.ms", Kind.LONG, "60000", "log.segment.delete.delay.ms", least=0),
    Setting("flush.messages", Kind.LONG, _NEVER, "log.flush.interval.messages", least=1),
    Setting("index.interval.bytes", Kind.INT, "4096", "log.index.interval.bytes", least=0),
    Setting("local.retention.bytes", Kind.LONG, "-2", "log.local.retention.bytes", least=-2),
    Setting("local.retention.ms", Kind.LONG, "-2", "log.local.retention.ms", least=-2),
    Setting("preallocate", Kind.BOOLEAN, "false", "log.preallocate"),
    Setting("remote.copy.lag.bytes", Kind.LONG, "-1", "log.remote.copy.lag.bytes", least=-1),
    Setting("remote.copy.lag.ms", Kind.LONG, "0", "log.remote.copy.lag.ms", least=-1),
    Setting("remote.log.copy.disable", Kind.BOOLEAN, "false"),
    Setting("remote.log.delete.on.disable", Kind.BOOLEAN, "false"),
    Setting("remote.storage.enable", Kind.BOOLEAN, "false", choices=("false",)),
    Setting("segment.index.bytes", Kind.INT, "10485760", "log.index.size.max.bytes", least=4),
    Setting("segment.jitter.ms", Kind.LONG, "0", "log.roll.jitter.ms", least=0),
    Setting("unclean.leader.election.enable", Kind.BOOLEAN, "false", "unclean.leader.election.enable"),
)

TOPIC_SETTINGS = {
    setting.name: setting
    for setting in (
        SYNC, FLUSH_MS, CLEANUP_POLICY, RETENTION_MS, RETENTION_BYTES, SEGMENT_BYTES, SEGMENT_MS, MAX_MESSAGE_BYTES,
        MAX_DECOMPRESSED, TIMESTAMP_TYPE, TIMESTAMP_BEFORE_MAX_MS, TIMESTAMP_AFTER_MAX_MS, MIN_IN_SYNC,
        BACKLOG_MAX_RECORDS, BACKLOG_MAX_BYTES, BACKLOG_POLICY, BACKLOG_GROUPS, CLOSED,
        DELETE_RETENTION_MS, MIN_COMPACTION_LAG_MS, MAX_COMPACTION_LAG_MS, MIN_DIRTY_RATIO, *_TOPIC_WITHOUT_EFFECT,
    )
}  # fmt: skip

AUTO_CREATE = Setting(
    "auto.create.topics.enable", Kind.BOOLEAN, "true",
    meaning="Whether a client's Metadata request may create the topics that it names.",
)  # fmt: skip
NUM_PARTITIONS = Setting(
    "num.partitions", Kind.INT, "1", least=1, most=MAX_TOPIC_PARTITIONS,
    meaning="The partitions of a topic that is created without a count.",
)  # fmt: skip
DEFAULT_REPLICATION_FACTOR = Setting(
    "default.replication.factor", Kind.INT, "3", least=1, most=2**15 - 1,
    meaning="The replicas of a topic that is created without a count, and of the internal topics. Unless it is set, "
    "a smaller cluster has one on each broker.",
)  # fmt: skip

AUTO_LEADER_REBALANCE = Setting(
    "auto.leader.rebalance.enable", Kind.BOOLEAN, "true",
    meaning="Whether leadership returns by itself to a partition's first replica, once that is in sync.",
)  # fmt: skip
MOVE_RATE = Setting(
    "leader.replication.throttled.rate", Kind.LONG, "50000000", least=1,
    meaning="The bytes a second that a broker sends to replicas that a move is adding.",
)  # fmt: skip

MEMORY_BUDGET = Setting(
    "lb.memory.budget.bytes", Kind.LONG, str(2**30), least=2**20,
    meaning="From 75% of this much resident memory `lb serve` slows its heaviest producers, and from 90% sheds them. "
    "From 80% it takes on no new topics, members or producers.",
)  # fmt: skip
MAX_CONNECTIONS = Setting(
    "max.connections", Kind.INT, "10000", least=10,
    meaning="The connections that a broker keeps on its Kafka port, if its limit on open files allows as many.",
)  # fmt: skip
MAX_CONNECTIONS_PER_IP = Setting(
    "max.connections.per.ip", Kind.INT, "8000", least=10, meaning="How many of those may come from one address."
)  # fmt: skip

MAX_REAUTH_MS = Setting(
    "connections.max.reauth.ms", Kind.LONG, "0", least=0,
    meaning="How long a login lasts before the client must repeat it on the same connection. 0 is for ever.",
)  # fmt: skip

_BROKER_WITHOUT_EFFECT = (
    Setting("background.threads", Kind.INT, "10", least=1),
    Setting("follower.replication.throttled.rate", Kind.LONG, _NEVER, least=0),
    Setting("log.cleaner.threads", Kind.INT, "1", least=0),
    Setting("num.io.threads", Kind.INT, "8", least=1),
    Setting("num.network.threads", Kind.INT, "3", least=1),
    Setting("num.recovery.threads.per.data.dir", Kind.INT, "2", least=1),
    Setting("num.replica.fetchers", Kind.INT, "1", least=1),
    Setting("replica.alter.log.dirs.io.max.bytes.per.second", Kind.LONG, _NEVER, least=0),
)
_TOPIC_DEFAULTS = [replace(s, name=s.broker_name, broker_name=None) for s in TOPIC_SETTINGS.values() if s.broker_name]
BROKER_SETTINGS = {
    s.name: s
    for s in (
        AUTO_CREATE, NUM_PARTITIONS, DEFAULT_REPLICATION_FACTOR, AUTO_LEADER_REBALANCE, MOVE_RATE, MEMORY_BUDGET,
        MAX_CONNECTIONS, MAX_CONNECTIONS_PER_IP,
        MAX_REAUTH_MS, *_BROKER_WITHOUT_EFFECT, *_TOPIC_DEFAULTS,
    )
}  # fmt: skip


def layers(cluster: Cluster, topic: Topic | None = None) -> Layers:
    """The settings that bear on a topic on this broker, or on the broker itself."""
    own = topic.settings if topic else {}
    return Layers(own, cluster.broker_settings(cluster.node_id), cluster.broker_settings(None))


def check_together(own: Mapping[str, str]) -> None:
    """For a topic's own settings, each of which is good alone."""
    least, most = (int(own.get(each.name, each.default)) for each in (MIN_COMPACTION_LAG_MS, MAX_COMPACTION_LAG_MS))
    if least > most:
        message = f"{MIN_COMPACTION_LAG_MS.name} ({least}) is greater than {MAX_COMPACTION_LAG_MS.name} ({most})"
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
    is_table = set(list_items(own.get(CLEANUP_POLICY.name, ""))) == {"compact"}
    if is_table and own.get(BACKLOG_POLICY.name) == "drop-oldest":
        message = (
            f"{BACKLOG_POLICY.name}=drop-oldest would delete keys' only values under {CLEANUP_POLICY.name}=compact;"
            " choose another policy, or allow that with compact,delete"
        )
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
