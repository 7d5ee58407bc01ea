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


def _invalid(reason: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_RECORD, reason)


def read_sole_header(data: memoryview) -> BatchHeader:
    """The header of the one batch that `data` must be."""
    if len(data) < HEADER_BYTES:
        raise _invalid("the records are shorter than a batch's header")
    header = read_header(data)
    if header.magic != MAGIC:
        raise _invalid(f"the records are in format {header.magic}; only format {MAGIC} is accepted")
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
        least, greatest, null_key = kernel.check_records(records_bytes(header, batch, max_bytes), header.record_count)
    except ValueError as error:
        raise _invalid(str(error)) from None
    if null_key and settings.keys_required:
        raise _invalid("a topic with cleanup.policy=compact takes no record without a key")
    least, greatest = header.base_timestamp + least, header.base_timestamp + greatest
    if least < -(2**63) or greatest >= 2**63:
        raise KafkaError(ErrorCode.INVALID_TIMESTAMP, "a timestamp does not fit in 64 bits")
    if settings.log_append_time:
        truth = header.codec | LOG_APPEND_TIME, now_ms
    else:
        _check_timestamps(least, greatest, settings, now_ms)
        truth = header.codec, greatest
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
    if header.attributes & TRANSACTIONAL:
        raise KafkaError(ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "this broker has no transactions")
    if header.producer_id > NO_PRODUCER and (header.base_sequence < 0 or header.producer_epoch < 0):
        raise _invalid("a batch with a producer id needs a sequence and an epoch")


def _check_timestamps(least: int, greatest: int, settings: LogSettings, now_ms: int) -> None:
    if greatest - now_ms > settings.timestamp_after_max_ms:
        limit = f"message.timestamp.after.max.ms ({settings.timestamp_after_max_ms})"
        raise KafkaError(ErrorCode.INVALID_TIMESTAMP, f"timestamp {greatest} is further ahead than {limit} allows")
    if least != NO_TIMESTAMP and now_ms - least > settings.timestamp_before_max_ms:
        limit = f"message.timestamp.before.max.ms ({settings.timestamp_before_max_ms})"
        raise KafkaError(ErrorCode.INVALID_TIMESTAMP, f"timestamp {least} is further back than {limit} allows")
