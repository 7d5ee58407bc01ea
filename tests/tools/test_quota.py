import json

import pytest


def test_a_quota_is_set_listed_and_deleted(quick_lb, name):
    def listed():
        return [quota for quota in json.loads(quick_lb("quota", "list", "--json").stdout) if quota["user"] == name]

    whom = "--user", name, "--client-id", "*"
    done = quick_lb("quota", "set", *whom, "--producer-byte-rate", "1.5MB", "--producer-record-rate", 0.5, "--refuse")
    assert done.stdout == f"Set the quota of user {name} with each client.\n"
    rows = [line.split() for line in quick_lb("quota", "list").stdout.splitlines()]
    assert [name, "*", "1500000", "0.5", "-", "refuse", "-"] in rows
    quick_lb("quota", "set", *whom, "--consumer-byte-rate", 9, "--unset", "refuse", "--unset", "producer-byte-rate")
    rates = {"producer_byte_rate": None, "producer_record_rate": 0.5, "consumer_byte_rate": 9}
    assert listed() == [{"user": name, "client_id": "*", **rates, "refuse": False, "other": {}}]
    quick_lb("quota", "delete", *whom)
    assert listed() == []
    assert "there is no quota for" in quick_lb("quota", "delete", *whom, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--producer-byte-rate 1", "--user, --client-id or both"),
        ("--user ann", "give a limit"),
        ("--user ann --producer-byte-rate fast", "not a size"),
        ("--user ann --producer-record-rate 0", "above 0"),
        ("--user ann --unset speed", "not one of"),
    ],
)
def test_bad_usage_is_explained(quick_lb, arguments, words):
    assert words in quick_lb("quota", "set", *arguments.split(), status=2).stderr
