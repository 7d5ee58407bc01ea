"""docs/limits.md says what the code does."""

import re

from logbroker import broker
from logbroker.coordinators import shard, state_log
from logbroker.coordinators.groups import coordinator
from logbroker.coordinators.groups import limits as groups
from logbroker.coordinators.queues import jobs, workers
from logbroker.coordinators.transactions import service, transaction
from logbroker.metadata import acls, queue_settings, queues, quotas, setting, settings, topics, users
from logbroker.partition import headroom, producers
from logbroker.replication import admission
from logbroker.server import connection, incoming
from logbroker.server.admin import cuts
from logbroker.server.admission import connections, growth, memory, pending
from logbroker.server.fetch_sessions import slot
from logbroker.server.handlers import acls as acl_handlers
from logbroker.server.handlers import fetch, metadata, share_sessions, share_verdicts
from logbroker.server.login import session
from logbroker.server.tls import stream
from logbroker.tools.http import door, login
from logbroker.tools.http import limits as http
from logbroker.wire import cbor_cost, codec, errors, frames, python_kernel, scram
from logbroker.wire.jobs import MAX_ERROR_CHARS
from tests.support.peers import ROOT

PAGE = (ROOT / "docs/limits.md").read_text()
UNITS = {" KiB": 2**10, " MiB": 2**20, " GiB": 2**30, " min": 60, "%": 0.01, "": 1}

# Each row's numbers in their order: bytes, seconds, shares and counts.
ROWS = {
    "A request": [incoming.MAX_REQUEST_BYTES],
    "A request before login": [session.MAX_BYTES_BEFORE_LOGIN],
    "Array elements and tagged fields in a request, all told": [frames.MAX_REQUEST_ELEMENTS],
    "A string": [codec.MAX_STRING_BYTES],
    "The CBOR in one of our own calls": [cbor_cost.MAX_DEPTH, cbor_cost.MAX_ITEMS],
    "A fetch": [fetch.MAX_FETCH_BYTES, fetch.MAX_FETCH_WAIT_S],
    "Partitions in fetch sessions": [
        slot.MAX_SESSION_PARTITIONS,
        slot.MAX_BROKER_PARTITIONS,
        slot.MAX_REFUSED_PARTITIONS,
    ],
    "Unanswered requests on a connection": [connection.MAX_UNANSWERED_REQUESTS, connection.MAX_UNANSWERED_BYTES],
    "An error's message": [errors.MAX_MESSAGE_CHARS],
    "A batch, as sent": [settings.MAX_MESSAGE_BYTES],
    "A batch, decompressed": [settings.MAX_DECOMPRESSED],
    "Records and headers in a batch, together": [python_kernel.MAX_ITEMS],
    "Producer ids that write to one partition": [producers.MAX_PRODUCERS, producers.PROTECTED_MS / 1000],
    "Connections to a broker": [settings.MAX_CONNECTIONS],
    "Connections from one address": [settings.MAX_CONNECTIONS_PER_IP],
    "Connections past either limit that may yet prove to be brokers": [
        connections.SPARE_FOR_PEERS,
        connections.PROOF_TIMEOUT_S,
    ],
    "A TLS handshake": [stream.HANDSHAKE_S],
    "A login, from when the connection opens": [session.LOGIN_TIMEOUT_S],
    "A half-sent request that fits its connection's own buffer": [incoming.STALL_TIMEOUT_S],
    "A larger half-sent request": [incoming.STALL_TIMEOUT_S, incoming.LEAST_BYTES_PER_S],
    "An idle connection, or one that reads nothing": [connection.IDLE_TIMEOUT_S],
    "A request that needs only its connection's own buffer": [incoming.SMALL_BYTES],
    "Modest requests being read or handled": [memory.MODEST_BYTES, memory.MODEST_BUDGET_BYTES],
    "Usual requests being read or handled": [memory.USUAL_BYTES, memory.USUAL_BUDGET_BYTES],
    "Larger requests being read or handled": [memory.HUGE_BUDGET_BYTES],
    "Such a request behind unanswered ones or a throttle, while others wait for its memory": [
        pending.PENDING_PATIENCE_S
    ],
    "Decoded requests that await their replies": [pending.PENDING_BUDGET_BYTES, pending.ELEMENT_BYTES],
    "A light request": [pending.LIGHT_ELEMENTS, pending.LIGHT_BYTES],
    "A request's wait for that memory": [pending.MAX_WAIT_S],
    "Holding that memory while others wait for it": [pending.PENDING_PATIENCE_S],
    "Replies that wait to be read": [memory.UNREAD_BUDGET_BYTES, memory.UNREAD_PATIENCE_S],
    "Replies that wait to be read, however briefly": [memory.UNREAD_CEILING_BYTES],
    "The memory budget": [settings.MEMORY_BUDGET],
    "Resident memory at which nothing new is taken on": [headroom.FULL_SHARE],
    "Topics in a cluster": [topics.MAX_TOPICS],
    "Partitions in a topic": [settings.MAX_TOPIC_PARTITIONS],
    "Partitions in a cluster": [topics.MAX_CLUSTER_PARTITIONS],
    "Topics that one Metadata request creates": [metadata._MAX_AUTO_CREATED],
    "A setting's value": [setting.MAX_VALUE_CHARS],
    "Groups": [shard.MAX_MACHINES, coordinator.PARTITIONS],
    "Session timeout": [groups.MIN_SESSION_TIMEOUT_MS / 1000, groups.MAX_SESSION_TIMEOUT_MS / 1000],
    "Members of a group, counting ids handed out and not yet used": [groups.MAX_MEMBERS],
    "Ids, subscriptions and protocol metadata of a group's members": [groups.MAX_MEMBERS_BYTES],
    "Different patterns in a group": [groups.MAX_PATTERNS],
    "A pattern, in a subscription or in ListTransactions": [
        groups.MAX_PATTERN_CHARS,
        groups.MAX_PATTERN_EXPANSIONS,
        groups.MAX_PATTERN_MEMORY_BYTES,
    ],
    "Metadata of one offset": [groups.MAX_OFFSET_METADATA_CHARS],
    "All that one group stores": [state_log.MAX_BYTES_PER_NAME],
    "A transaction's time-out": [transaction.MAX_TIMEOUT_MS / 1000],
    "Partitions in a transaction": [transaction.MAX_PARTITIONS],
    "Groups in a transaction": [transaction.MAX_GROUPS],
    "A transactional id": [transaction.MAX_ID_CHARS],
    "Transactional ids": [shard.MAX_MACHINES, service.PARTITIONS, transaction.CROWDED_EXPIRY_MS / 1000],
    "Queues in a cluster": [queues.MAX_QUEUES],
    "Topics in a queue": [queues.MAX_TOPICS],
    "A queue's name": [queues.MAX_NAME_CHARS],
    "A queue's pattern for keys": [queue_settings.MATCH.max_chars],
    "Jobs running, for each queue and partition": [jobs.MAX_HELD_JOBS],
    "State of delayed, retrying and combining jobs, for each queue and partition": [jobs.MAX_STATE_BYTES],
    "Jobs in one reply": [workers.MAX_TAKE_JOBS, workers.MAX_TAKE_BYTES],
    "A job's last error": [MAX_ERROR_CHARS],
    "A share consumer's member id": [groups.MAX_SHARE_MEMBER_ID_CHARS],
    "Partitions in a share session": [share_sessions.MAX_SESSION_PARTITIONS],
    "Acknowledge types in one request": [share_verdicts.MAX_VERDICTS],
    "Share sessions on one connection": [workers.MAX_WORKERS_PER_CONNECTION],
    "Partitions of all the members in a share group's description": [groups.MAX_DESCRIBED_PARTITIONS],
    "Users": [users.MAX_USERS],
    "A user's name": [users.MAX_NAME_CHARS],
    "A password": [scram.MAX_PASSWORD_BYTES],
    "ACLs": [acls.MAX_ACLS, acl_handlers.MAX_PER_REQUEST],
    "A name in an ACL": [acls.MAX_NAME_CHARS],
    "Quotas": [quotas.MAX_QUOTAS],
    "A name in a quota": [quotas.MAX_NAME_CHARS],
    "Backups that one broker serves at once": [cuts.MAX_CUTS],
    "HTTP connections": [door.MAX_CONNECTIONS],
    "Streams, long polls and takes": [http.WAITING_SHARE],
    "A request's line and headers": [http.HEAD_BYTES, http.HEAD_S],
    "The `Authorization` header": [login.MAX_HEADER_CHARS],
    "A body": [http.BODY_BYTES, http.BODY_S],
    "All bodies in progress": [http.BODIES_BYTES, http.SMALL_BODY_BYTES],
    "Records in a request": [http.RECORDS_PER_REQUEST],
    "Headers of a record": [http.HEADERS_PER_RECORD],
    "JSON in a posted value": [http.JSON_DEPTH],
    "A WebSocket message from the caller": [http.WEBSOCKET_MESSAGE_BYTES],
    "CBOR in a value that is read": [cbor_cost.MAX_DEPTH, cbor_cost.MAX_ITEMS, cbor_cost.MAX_BIGNUM_BYTES],
    "A reader that takes nothing, or has vanished": [http.STALL_S],
    "All replies that wait for slow readers": [http.UNSENT_BYTES],
}


def numbers_in(text):
    found = re.findall(r"\b(\d[\d,]*\d|\d)( [KMG]iB| min|%|)", text)
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in found]


def test_each_row_has_the_values_of_the_code():
    rows = re.findall(r"^\| ([^|]+) \| ([^|]+) \| [^|]+ \|$", PAGE, re.MULTILINE)
    stated = [(what, limit) for what, limit in rows if what != "What"]
    assert [what for what, _ in stated] == list(ROWS)
    for what, limit in stated:
        changeable = [each for each in ROWS[what] if isinstance(each, setting.Setting)]
        assert numbers_in(limit) == [int(each.default) if each in changeable else each for each in ROWS[what]], what
        assert all(f"`{each.name}`" in limit for each in changeable)
    assert f"knows {admission.FEW_PRODUCERS} or more" in PAGE
    assert f"has fewer than {growth.FEW_MEMBERS}," in PAGE


def test_each_error_that_it_names_exists():
    assert set(re.findall(r"`([A-Z]+(?:_[A-Z]+)+)`", PAGE)) <= set(errors.ErrorCode.__members__)


def test_the_open_files_that_it_asks_for_are_enough():
    def connections_with(files):
        rest = files - door.connection_limit(files) * door.DESCRIPTORS_PER_CONNECTION
        return rest - rest // 4 - broker._SPARE_DESCRIPTORS

    for_defaults, some, for_some = numbers_in(re.search(r"the defaults need (.*?)\.\n", PAGE, re.DOTALL)[1])
    assert 0 <= connections_with(for_defaults) - int(settings.MAX_CONNECTIONS.default) < 100
    assert 0 <= connections_with(for_some) - some < 100
