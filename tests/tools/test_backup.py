"""What `lb backup` and `lb restore` print. tests/backup has what they do."""

import json

from logbroker import blocking


def test_from_a_backup_to_a_folder_that_verifies(broker_process, quick_lb, tmp_path):
    backup, data = tmp_path / "back\x1bup", tmp_path / "new data"
    with blocking.connect(broker_process.bootstrap) as lb, lb.producer() as producer:
        for topic in ("kept", "dropped"):
            producer.send(topic, b"value")
    assert "back\\u001bup has 2 topics" in quick_lb("backup", backup).stdout
    quick_lb("topic", "delete", "dropped", "--yes")
    again = quick_lb("backup", backup, "--json")
    assert json.loads(again.stdout).items() >= {"topics": 1, "copied_bytes": 0}.items()
    assert "which were deleted: dropped" in again.stderr
    assert f"lb serve --data-dir '{data}'" in quick_lb("restore", backup, "--data-dir", data).stdout
    assert all("no damage" in quick_lb("verify", folder).stdout for folder in (backup, data))

    assert "is not empty" in quick_lb("restore", backup, "--data-dir", data, status=1).stderr
    assert "is neither empty nor a backup" in quick_lb("backup", data, status=1).stderr
    assert "not a directory" in quick_lb("backup", data / "identity", status=1).stderr
    assert "No such file" in quick_lb("restore", tmp_path / "none", "--data-dir", tmp_path / "x", status=1).stderr
    (piece,) = backup.glob("pieces/*")
    piece.write_bytes(piece.read_bytes()[:-1])
    assert f"{piece.name} is cut short (kept-0, offset 0)" in quick_lb("verify", backup, status=1).stdout
    assert "Nothing was restored" in quick_lb("restore", backup, "--data-dir", tmp_path / "x", status=1).stderr
