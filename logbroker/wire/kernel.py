"""Every loop over records: compiled where a C compiler was at hand, else the Python twin."""

try:
    from logbroker.wire import _kernel as _chosen
except ImportError:
    from logbroker.wire import python_kernel as _chosen  # type: ignore[no-redef]

COMPILED = _chosen.__name__.endswith("._kernel")

try:
    KeyMap = _chosen.KeyMap
    Packer = _chosen.Packer
    build_records = _chosen.build_records
    check_records = _chosen.check_records
    find_timestamp = _chosen.find_timestamp
    index_records = _chosen.index_records
    parse_records = _chosen.parse_records
    partition_of = _chosen.partition_of
    renumber_records = _chosen.renumber_records
    shift_records = _chosen.shift_records
    walk_batches = _chosen.walk_batches
except AttributeError:
    raise ImportError(
        "the compiled kernel is older than its source: run `python setup.py build_ext --inplace`"
    ) from None
