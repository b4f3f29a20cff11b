from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._capture.tickets import TicketCondition
from tests.helpers import race


@given(st.lists(st.sampled_from(["take", "take", "one", "all", "give up"]), max_size=40), st.randoms())
def test_behaves_as_a_line_of_waiters(steps, random):
    condition, line, served = TicketCondition(), [], []
    for step in steps:
        if step == "take":
            line.append(condition.take())
        elif step == "give up" and line:
            assert not condition.wait(line.pop(random.randrange(len(line))), timeout=0)
        elif step == "one":
            condition.notify_one()
            served, line = served + line[:1], line[1:]
        elif step == "all":
            condition.notify_all()
            served, line = served + line, []
    assert all(condition.wait(ticket, timeout=0) for ticket in served)
    assert not any(condition.wait(ticket, timeout=0) for ticket in line)


def test_a_late_notify_all_does_not_move_the_count_back():
    condition = TicketCondition()
    condition.take()
    stale = condition.issued
    second = condition.take()
    condition.notify_all()
    condition.notify_all(stale)
    assert condition.wait(second, timeout=0)


def test_notify_all_can_leave_newer_tickets_waiting():
    condition = TicketCondition()
    first, issued, second = condition.take(), condition.issued, condition.take()
    condition.notify_all(issued)
    assert (condition.wait(first, 0), condition.wait(second, 0)) == (True, False)


@given(st.integers(1, 4), st.lists(st.sampled_from(["notify_one", "notify_all"]), min_size=1, max_size=3))
def test_racing_threads_get_distinct_tickets_and_all_go_on(waiters, notifiers):
    condition, tickets = TicketCondition(), []

    def wait():
        for _ in range(5):
            ticket = condition.take()
            assert condition.wait(ticket, 30)
            tickets.append(ticket)

    def notify(how):
        while len(tickets) < 5 * waiters:
            getattr(condition, how)()

    race(*[wait] * waiters, *(lambda how=how: notify(how) for how in notifiers))
    assert sorted(tickets) == list(range(5 * waiters))
    assert not condition.wait(condition.take(), timeout=0)
