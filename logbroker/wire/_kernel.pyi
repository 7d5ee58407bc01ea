from logbroker.wire.python_kernel import KeyMap as KeyMap
from logbroker.wire.python_kernel import build_records as build_records
from logbroker.wire.python_kernel import check_records as check_records
from logbroker.wire.python_kernel import find_timestamp as find_timestamp
from logbroker.wire.python_kernel import murmur2 as murmur2
from logbroker.wire.python_kernel import parse_records as parse_records
from logbroker.wire.python_kernel import shift_records as shift_records
from logbroker.wire.python_kernel import walk_batches as walk_batches
