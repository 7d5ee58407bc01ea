import trio

from logbroker.coordinators.deadlines import Deadlines


async def test_names_come_due_in_order_at_their_earliest_deadline(autojump_clock):
    deadlines = Deadlines()
    for name, deadline_s in ("a", 30), ("b", 20), ("a", 10), ("b", 40), ("forgotten", 5):
        deadlines.bring_forward(name, deadline_s)
    deadlines.forget("forgotten")
    due = []
    with trio.move_on_after(100):
        while True:
            due.append((await deadlines.next_due(), trio.current_time()))
    assert due == [("a", 10), ("b", 20)]


async def test_a_pause_between_two_deadlines_is_reported_once_before_the_second(autojump_clock):
    deadlines = Deadlines()
    deadlines.bring_forward("a", 10)
    deadlines.bring_forward("b", 20)
    assert await deadlines.next_due() == "a"
    autojump_clock.jump(60)
    assert [await deadlines.next_due(), await deadlines.next_due()] == [None, "b"]
