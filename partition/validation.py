"""What a producer's batch must be before it is stored. One that consumers cannot parse would block them all."""

from logbroker.partition.settings import LogSettings
from logbroker.wire import kernel
from logbroker.wire.batch import (
    CONTROL,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    MAGIC,
    NO_PRODUCER,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    BatchHeader,
    crc_matches,
    read_header,
    records_bytes,
    rewrite_header,
)
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Buffer

# Naming the records at fault makes an object of each, so a larger batch is only refused as a whole.
_MAX_ITEMISED_RECORDS = 10_000
_MAX_ITEMISED_BYTES = 2**20


class RecordsRefused(KafkaError):
    """The batch is well formed, but some records break their topic's rules. `faults` is by index in the batch."""

    def __init__(self, faults: dict[int, KafkaError]) -> None:
        foremost = min(faults.values(), key=lambda fault: fault.code != ErrorCode.INVALID_TIMESTAMP)
        super().__init__(foremost.code, foremost.message)
        self.faults = faults


def _invalid(reason: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_RECORD, reason)


def read_sole_header(data: memoryview) -> BatchHeader:
    """The header of the one batch that `data` must be."""
    if len(data) < HEADER_BYTES:
        raise _invalid("the records are shorter than a batch's header")
    header = read_header(data)
    if header.magic != MAGIC:
        code = ErrorCode.INVALID_RECORD if 0 <= header.magic < MAGIC else ErrorCode.CORRUPT_MESSAGE
        raise KafkaError(code, f"the records are in format {header.magic}; only format {MAGIC} is accepted")
    if header.size < HEADER_BYTES:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"a batch cannot be {header.size} bytes long")
    if header.size != len(data):
        raise _invalid(f"a partition takes exactly one batch, but the first is {header.size} of {len(data)} bytes")
    return header


def check_crc(header: BatchHeader, batch: memoryview) -> None:
    if not crc_matches(header, batch):
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, "the batch does not match its CRC")


def check_batch(header: BatchHeader, batch: memoryview, settings: LogSettings, now_ms: int, max_bytes: int) -> None:
    """Checks every record, then corrects the header's timestamp fields in place.

    Raises KafkaError; or OutputTooLarge, with nothing changed, if the records decompress to more than `max_bytes`.
    """
    _check_header(header, settings)
    check_crc(header, batch)
    try:
        records = records_bytes(header, batch, max_bytes)
        least, greatest, null_key = kernel.check_records(records, header.record_count)
    except ValueError as error:
        raise _invalid(str(error)) from None
    least, greatest = header.base_timestamp + least, header.base_timestamp + greatest
    if least < -(2**63) or greatest >= 2**63:
        raise KafkaError(ErrorCode.INVALID_TIMESTAMP, "a timestamp does not fit in 64 bits")
    if fault := _broken_rule(least, greatest, null_key, settings, now_ms):
        if header.record_count > _MAX_ITEMISED_RECORDS or len(records) > _MAX_ITEMISED_BYTES:
            raise fault
        _check_each(records, header.base_timestamp, settings, now_ms)
    attributes = header.codec | header.attributes & TRANSACTIONAL
    if settings.log_append_time:
        truth = attributes | LOG_APPEND_TIME, now_ms
    else:
        truth = attributes, max(greatest, NO_TIMESTAMP)
    if (header.attributes, header.max_timestamp) != truth:
        header.attributes, header.max_timestamp = truth
        rewrite_header(header, batch)


def _check_header(header: BatchHeader, settings: LogSettings) -> None:
    if header.base_offset != 0:
        raise _invalid(f"a new batch has base offset 0, not {header.base_offset}")
    if header.size > settings.max_batch_bytes:
        message = f"the batch is {header.size} bytes, and this topic's max.message.bytes is {settings.max_batch_bytes}"
        raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message)
    if header.record_count < 1 or header.last_offset_delta != header.record_count - 1:
        raise _invalid(f"the batch counts {header.record_count} records over {header.last_offset_delta + 1} offsets")
    if header.attributes & CONTROL:
        raise _invalid("only a broker may write a control batch")
    if header.attributes & TRANSACTIONAL and header.producer_id <= NO_PRODUCER:
        raise _invalid("a batch in a transaction needs a producer id")
    if header.producer_id > NO_PRODUCER:
        if header.base_sequence < 0:
            raise _invalid("a batch with a producer id needs a sequence")
        if header.producer_epoch < -1:
            raise KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH, f"there is no epoch {header.producer_epoch}")


def _check_each(records: Buffer, base_timestamp: int, settings: LogSettings, now_ms: int) -> None:
    """May find nothing: a record without a timestamp makes its batch look older than it is."""
    faults = {
        index: fault
        for index, timestamp, key, _, _ in kernel.parse_records(records, 0, base_timestamp)
        if (fault := _broken_rule(timestamp, timestamp, key is None, settings, now_ms))
    }
    if faults:
        raise RecordsRefused(faults)


def _broken_rule(least: int, greatest: int, null_key: bool, settings: LogSettings, now_ms: int) -> KafkaError | None:
    """For one record or many, given the range of their timestamps."""
    if null_key and settings.keys_required:
        return _invalid("a topic with cleanup.policy=compact takes no record without a key")
    if settings.log_append_time or least == greatest == NO_TIMESTAMP:
        return None
    if greatest - now_ms > settings.timestamp_after_max_ms:
        limit = f"message.timestamp.after.max.ms ({settings.timestamp_after_max_ms})"
        return KafkaError(ErrorCode.INVALID_TIMESTAMP, f"timestamp {greatest} is further ahead than {limit} allows")
    if now_ms - least > settings.timestamp_before_max_ms:
        limit = f"message.timestamp.before.max.ms ({settings.timestamp_before_max_ms})"
        return KafkaError(ErrorCode.INVALID_TIMESTAMP, f"timestamp {least} is further back than {limit} allows")
    return None
