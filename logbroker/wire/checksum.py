"""CRC32C, from the `crc32c` package."""

from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING


def _load() -> Callable[..., int]:
    """Its `__init__` loads a command line and looks up its own version, which is a twentieth of a broker's start."""
    package = find_spec("crc32c")
    spec = package and PathFinder.find_spec("crc32c._crc32c", package.submodule_search_locations)
    if spec and spec.loader:
        spec.loader.exec_module(module := module_from_spec(spec))
    else:
        import crc32c as module
    function: Callable[..., int] = module.crc32c
    return function


if TYPE_CHECKING:
    from crc32c import crc32c as crc32c
else:
    crc32c = _load()
