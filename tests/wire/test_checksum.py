import subprocess
import sys

from logbroker.wire import checksum

CHECK_VALUE = 0xE3069283  # The published one, of "123456789".


def test_it_is_crc32c_without_the_rest_of_its_package():
    script = "import sys, logbroker.wire.checksum as c; print(c.crc32c(b'123456789'), 'crc32c' in sys.modules)"
    script += "; import crc32c; print(crc32c.crc32c(b'123456789'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{CHECK_VALUE} False\n{CHECK_VALUE}\n"


def test_a_package_with_another_layout_is_imported_whole(monkeypatch):
    monkeypatch.setattr(checksum, "find_spec", lambda name: None)
    assert checksum._load()(b"123456789") == CHECK_VALUE
