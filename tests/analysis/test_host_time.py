"""The breakdown, host time by line, cells, and what findings say of the host, with exact answers."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import gpuprof_nb as gp
from gpuprof_nb._analysis.selection import between
from gpuprof_nb._model.records import MISSING, Source
from gpuprof_nb._model.tables import rows_of
from tests.formats import example
from tests.made_up import MS, MadeUp

BODY = ("<module>", "cell.py")
LOADING = ((*BODY, 7, "load"), ("load", "data.py", 3, "np.load"), ("load", "lib/npyio.py", 40, "f.read"))


def ticks(start_ms, end_ms):
    return np.arange(start_ms * MS + 5 * MS // 2, end_ms * MS, 5 * MS)


def changed(profile, **fields):
    return gp.Profile(example.changed(profile._recording, **fields))


def loop():
    """Ten steps: 20 ms of loading, then a kernel of 5 ms that is waited for."""
    made = MadeUp()
    for start in range(0, 250, 25):
        made.host_samples(ticks(start, start + 20), made.stack(*LOADING))
        stack = made.stack((*BODY, 8, "step"), ("step", "cell.py", 2, "launch"))
        made.command("k", (start + 20) * MS, (start + 25) * MS, stack=stack)
        made.host_samples(ticks(start + 20, start + 25), stack)
    return changed(made.profile(250 * MS), main_thread=1)


def lines(profile, *columns, inclusive=False):
    table = profile.by_line(inclusive)[["file", "line", *columns]]
    return {(file, line): tuple(rest) for file, line, *rest in rows_of(table)}


def kinds(profile):
    return profile.breakdown().groupby("kind")["time_ns"].sum().to_dict()


def test_host_and_idle_time_go_to_the_innermost_line_or_to_its_callers_too():
    own = {("cell.py", 2): (50 * MS, 50 * MS, 0), ("data.py", 3): (0, 200 * MS, 200 * MS)}
    assert lines(loop(), "device_ns", "host_ns", "idle_ns") == own
    callers = {("cell.py", 8): own["cell.py", 2], ("cell.py", 7): own["data.py", 3]}
    assert lines(loop(), "device_ns", "host_ns", "idle_ns", inclusive=True) == own | callers


def test_a_recursion_counts_once():
    made = MadeUp()
    made.host_samples(ticks(0, 100), made.stack((*BODY, 9), *[("f", "cell.py", 2)] * 1000))
    assert set(lines(made.profile(100 * MS), "host_ns", inclusive=True).values()) == {(100 * MS,)}


def test_gaps_shorter_than_the_period_go_to_the_line_that_was_seen_in_them():
    made = MadeUp()
    for step in range(1000):  # 0.3 ms of host work, then 0.7 ms of waiting for a kernel
        made.command("k", step * MS + 300_000, (step + 1) * MS)
    for time in ticks(0, 1000) + np.random.default_rng(0).integers(-MS, MS, 200):
        made.host_samples([time], made.stack((*BODY, 1 if time % MS < 300_000 else 2)))
    found = lines(made.profile(1000 * MS), "host_ns", "idle_ns")
    assert found == {("cell.py", 1): (300 * MS, 300 * MS), ("cell.py", 2): (700 * MS, 0)}


def test_idle_time_is_of_the_thread_that_launched_next_once_it_has_begun():
    made = MadeUp()
    made.host_samples(ticks(0, 200), made.stack((*BODY, 5)), thread=9)
    made.host_samples(ticks(40, 150), made.stack(("work", "cell.py", 2)))
    made.host_samples(ticks(0, 200), made.stack(("poll", "lib/zmq.py", 1)), thread=3)
    made.command("k", 100 * MS, 150 * MS)
    found = lines(changed(made.profile(200 * MS), main_thread=9), "host_ns", "idle_ns")
    assert found == {("cell.py", 2): (110 * MS, 60 * MS), ("cell.py", 5): (200 * MS, 90 * MS)}


def test_each_instant_has_the_first_kind_that_applies():
    made = MadeUp()
    made.command("k", 10 * MS, 30 * MS, enqueued=5 * MS, line=1)
    made.command("ncclDevKernel_AllReduce", 20 * MS, 40 * MS, queue=1, line=2)
    made.command("copy to host", 35 * MS, 55 * MS, kind="copy", queue=2, line=3)
    made.build(50 * MS, 80 * MS, line=4)
    made.host_samples(ticks(0, 110), made.stack((*BODY, 5)))
    table = made.profile(200 * MS).breakdown()
    assert rows_of(table[["kind", "line", "time_ns"]]) == [
        ("unknown", None, 80 * MS),
        ("host", 5, 45 * MS),
        ("compile", 4, 25 * MS),
        ("kernel", 1, 20 * MS),
        ("copy", 3, 15 * MS),
        ("communication", 2, 10 * MS),
        ("launch", 1, 5 * MS),
    ]
    assert table["share"].tolist() == approx(table["time_ns"] / (200 * MS))


@pytest.mark.parametrize("seed", range(25))
def test_each_instant_is_in_exactly_one_row(seed):
    dice, made, claims = random.Random(seed), MadeUp(), [set() for _ in range(200)]
    order = ("kernel", "communication", "copy", "compile", "launch", "host")
    for _ in range(dice.randrange(15)):
        enqueued = dice.randrange(170)
        end = (start := enqueued + dice.randrange(8)) + dice.randrange(20)
        if (kind := dice.choice(order[:4])) == "compile":
            made.build(start, end, line=dice.randrange(1, 4))
        else:
            name, own = ("ncclSend", "kernel") if kind == "communication" else ("x", kind)
            made.command(name, start, end, enqueued, own, device=dice.choice("ab"), line=dice.randrange(1, 4))
        for instant in range(start if kind == "compile" else enqueued, end):
            claims[instant].add(kind if instant >= start else "launch")
    for instant in range(200):
        made.host_samples([instant], made.stack((*BODY, dice.randrange(1, 4))), period_ns=1)
    profile, firsts = made.profile(200), [min({*own, "host"}, key=order.index) for own in claims]
    assert kinds(profile) == Counter(firsts)
    start, end = sorted(dice.sample(range(200), 2))
    part = kinds(gp.Profile(between(profile._recording, start, end)))
    assert sum(part.values()) == end - start
    assert part.get("kernel", 0) == firsts[start:end].count("kernel")


def test_without_samples_the_hosts_figures_are_unknown():
    profile = changed(loop(), host_samples=[], stats={})
    assert lines(profile, "host_ns", "idle_ns") == {("cell.py", 2): (None, None)}
    assert kinds(profile) == {"kernel": 50 * MS, "unknown": 200 * MS}


def test_a_line_of_a_thread_with_no_samples_has_no_host_time():
    made = MadeUp()
    made.command("k", 0, 50 * MS)
    made.host_samples(ticks(0, 100), made.stack((*BODY, 5)), thread=9)
    assert lines(made.profile(100 * MS), "host_ns") == {("cell.py", 2): (None,), ("cell.py", 5): (100 * MS,)}


def test_a_partial_profile_claims_no_idle_time():
    profile = changed(loop(), dropped={"commands": 1})
    assert lines(profile, "host_ns", "idle_ns")["data.py", 3] == (200 * MS, None)
    assert kinds(profile) == {"kernel": 50 * MS, "unknown": 200 * MS}
    assert profile.by_cell()["idle_ns"].isna().all()


def test_nothing_is_idle_after_a_command_without_times():
    made = MadeUp()
    made.command("k", MISSING, MISSING, enqueued=40 * MS)
    made.host_samples(ticks(0, 100), made.stack((*BODY, 5)))
    assert kinds(made.profile(100 * MS)) == {"host": 40 * MS, "unknown": 60 * MS}
    assert rows_of(made.profile(100 * MS).by_cell()) == [(None, 100 * MS, None, 1, None)]


def test_the_profilers_own_time_is_never_the_users():
    profile = loop()
    profile = changed(profile, stats=profile.stats | {"own_spans_ns": [[0, 20 * MS], [25 * MS, 45 * MS]]})
    assert kinds(profile) == {"kernel": 50 * MS, "host": 160 * MS, "unknown": 40 * MS}
    assert lines(profile, "host_ns", "idle_ns")["data.py", 3] == (160 * MS, 160 * MS)
    assert "for 160 ms, 76% of the time" in profile.findings()["evidence"][0]
    assert profile.what_if("load", 1)["gain"][0] == approx(160 / 210)
    assert rows_of(profile.by_cell()) == [(None, 210 * MS, 50 * MS, 10, 160 * MS)]


def test_by_cell_has_a_row_for_each_cell_or_for_the_profiled_one():
    cells = [
        {"execution_count": 4, "start_ns": 0, "end_ns": 48 * MS},
        {"execution_count": 5, "start_ns": 100 * MS, "end_ns": 110 * MS},
    ]
    assert rows_of(changed(loop(), cells=cells).by_cell()) == [
        (4, 48 * MS, 10 * MS, 2, 40 * MS),
        (5, 10 * MS, 0, 0, 10 * MS),
    ]
    one = gp.Profile(replace(loop()._recording, sources={"cell.py": Source("In[7]", None)}))
    assert rows_of(one.by_cell()) == [(7, 250 * MS, 50 * MS, 10, 200 * MS)]


def test_an_idle_device_is_blamed_on_the_line_that_ran_with_its_call_and_its_callers():
    ((kind, stake, file, line, evidence, _),) = rows_of(loop().findings())
    assert (kind, stake, file, line) == ("idle device", 200 * MS, "data.py", 3)
    assert evidence.endswith(
        "For 100% of that time, the host was in np.load at data.py line 3 (load), called from cell.py line 7."
    )


def test_a_thread_that_waits_for_another_is_told_what_that_one_did():
    made = MadeUp()
    made.host_samples(
        ticks(0, 90), made.stack((*BODY, 5, "q.get"), ("Condition.wait", "lib/threading.py", 1))
    )
    made.host_samples(ticks(0, 90), made.stack(("produce", "cell.py", 1, "decode")), thread=2)
    made.command("k", 90 * MS, 100 * MS)
    assert (
        changed(made.profile(100 * MS), main_thread=1)
        .findings()["evidence"][0]
        .endswith(
            "in q.get at cell.py line 5. Meanwhile another thread was in decode at cell.py line 1 (produce)."
        )
    )


def test_a_cell_with_no_device_work_shows_its_lines_and_its_best_target():
    made = MadeUp()
    made.host_samples(ticks(0, 750), made.stack((*BODY, 9), ("main", "cell.py", 2)))
    made.host_samples(ticks(750, 1000), made.stack((*BODY, 9), ("main", "cell.py", 3)))
    profile = changed(made.profile(1000 * MS), sources={"cell.py": Source("In[1]", "\na = x<b>y\nb()")})
    text = " ".join(repr(profile).split())
    assert "In[1] line 2 a = x<b>y 750 ms 75% In[1] line 3 b() 250 ms 25%" in text
    assert "Best target: In[1] line 2 · line" in text
    assert "&lt;b&gt;" in profile._repr_html_()
