"""What the broker asks of glibc's allocator. With another, nothing happens."""

from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAP_FROM_BYTES = 16 * 2**20
_KEEP_FREE_BYTES = 32 * 2**20


def reuse_buffers() -> None:
    """For the whole process. By default a request's buffers go back to the system, and the next faults them in."""
    _call("mallopt", _M_MMAP_THRESHOLD, _MAP_FROM_BYTES)
    _call("mallopt", _M_TRIM_THRESHOLD, _KEEP_FREE_BYTES)


def trim() -> None:
    """Unasked, glibc keeps all that was freed below the last block in use."""
    _call("malloc_trim", 0)


def _call(name: str, *arguments: int) -> None:
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        getattr(ctypes.CDLL(None), name)(*arguments)
