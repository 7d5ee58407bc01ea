"""What the writer of the stored data and its test share. Released archives depend on it, so change nothing here."""

import logbroker
from tests.support.local import batch_of

PASSWORD = "reader-s3cret"
AWAY = [{"kw": 1520}, {"kw": 1498}]


def as_admin(broker):
    return logbroker.connect(str(broker.listening), user="admin", password="admin-s3cret")


def idempotent_batch():
    return batch_of(b"once", timestamp=1, producer_id=7, producer_epoch=0, base_sequence=0)
