"""What a power cut would leave of a spool, read from its producer's system calls."""

import re

from tests.client.test_spool_crashes import device
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until


def test_nothing_is_called_safe_or_sent_before_it_is_synced(tmp_path):
    folder, trace = tmp_path / "new" / "spool", tmp_path / "trace"
    calls = "trace=pwrite64,write,sendto,fsync,fdatasync"
    with BrokerProcess(tmp_path / "data") as broker:
        broker.kill()
        with device(broker, folder, 0, 3, ["strace", "-f", "--seccomp-bpf", "-qqy", "-e", calls, "-o", trace]) as child:
            assert [child.stdout.readline() for _ in range(4)][-1] == "sent\n"
            broker.start()
            wait_until(lambda: child.poll() is not None, "the drain", 90)
            assert child.returncode == 0

    unsynced, synced, promises = set(), set(), []
    for call, path, rest in re.findall(r"^\d+ +(\w+)\(\d+<([^>]*)>(.*)", trace.read_text(), re.MULTILINE):
        is_produce = call == "sendto" and re.match(r', "(\\\d{1,3}|\\?.){4}\\0\\0\\0\\f', rest)
        if call == "pwrite64" and path.startswith(str(folder)):
            unsynced.add(path)
        elif call in ("fsync", "fdatasync"):
            unsynced.discard(path)
            synced.add(path)
        elif is_produce or rest.startswith(', "safe'):
            promises.append("produce" if is_produce else "safe")
            assert not unsynced
            assert synced >= {str(each) for each in (tmp_path, folder.parent, folder, folder / "spool.sqlite3")}
    assert promises[:4] == ["safe", "safe", "safe", "produce"]
