"""The checker of jobs passes a good history, and names each way in which one can be bad."""

import pytest

from tests.support.job_history import Attempt, JobHistory

FAILED = Attempt(1, 0, 1, {"release"}, {"release"})
DONE = Attempt(2, 2, 3, {"accept"}, {"accept"})


@pytest.mark.parametrize(
    ("attempts", "died_after", "problem"),
    [
        ([FAILED, DONE], None, None),
        ([FAILED], 3, None),
        ([Attempt(2, 1, said={"return"}), DONE], None, None),
        ([], None, "job lost"),
        ([FAILED], None, "job lost"),
        ([Attempt(2, 1), DONE], None, "attempt repeated"),
        ([DONE, Attempt(3, 9)], None, "job returned"),
        ([Attempt(1, 0, held_until_s=2.5), DONE], None, "two workers"),
        ([Attempt(1, 0, cut_short=True), DONE], None, "lock cut short"),
        ([Attempt(4, 0)], 4, "too many attempts"),
        ([DONE], 3, "accepted and dead"),
        ([FAILED], 1, "dead too soon"),
    ],
)
def test_a_history(attempts, died_after, problem):
    history = JobHistory(max_attempts=3)
    history.attempts["a"] = attempts
    found = history.problems(["a"], {"a": died_after} if died_after else {})
    assert {each.partition(":")[0] for each in found} == {problem} - {None}
