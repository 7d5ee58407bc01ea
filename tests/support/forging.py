"""Batches that no client would build."""

from logbroker.wire.batch import HEADER_BYTES, read_header, rewrite_header


def forged(batch, records=None, **fields):
    """The batch with other header fields or other bytes for its records, under a CRC that is right."""
    batch = batch if records is None else batch[:HEADER_BYTES] + records
    header = read_header(batch)
    for name, value in (fields | {"length": len(batch) - 12}).items():
        setattr(header, name, value)
    rewrite_header(header, memoryview(batch))
    return batch
