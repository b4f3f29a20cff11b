"""Cases whose answers are known exactly."""

import pytest
from pytest import approx

from tests.analysis.replay.simulated import Machine, gains, run, true_gain


def two_threads(a_ms, b_ms, rounds=1):
    def program(m):
        for _ in range(rounds):
            with m.thread(2), m.region("a"):
                m.work(a_ms)
            with m.thread(3), m.region("b"):
                m.work(b_ms)
            m.join()
            m.mark("round")

    return program


def two_devices(a_ms, b_ms, rounds=1):
    def program(m):
        for _ in range(rounds):
            m.wait(m.launch("a", a_ms, device="left"), m.launch("b", b_ms, device="right"))
            m.mark("round")

    return program


@pytest.mark.parametrize("parallel", [two_threads, two_devices])
def test_cozs_two_tasks(parallel):
    """Each is about half of a flat profile. Removing one gains 4.5%, and the other nothing."""
    profile = run(parallel(6700, 6400))
    assert gains(profile, "a", [0.02, 0.5, 1]) == approx([0.02, 3 / 67, 3 / 67])
    assert gains(profile, "b", [0.02, 0.5, 1]) == [0, 0, 0]


@pytest.mark.parametrize("point", [None, "round"])
@pytest.mark.parametrize("parallel", [two_threads, two_devices])
def test_omnitraces_validation(parallel, point):
    profile = run(parallel(100, 80, rounds=10))
    assert gains(profile, "a", [0.1, 0.2, 0.3], point) == approx([0.1, 0.2, 0.2])
    assert gains(profile, "b", [0.1, 0.2, 0.3], point) == [0, 0, 0]


def test_workers_that_end_together_did_not_wait_for_each_other():
    profile = run(two_threads(100, 99.5, rounds=10))
    assert gains(profile, "a", [0.5]) + gains(profile, "b", [0.5]) == approx([0.005, 0], abs=1e-6)


def double_buffering(m):
    computed = []
    for _ in range(10):
        upload = m.launch("upload", 6, queue=0, kind="copy", after=computed[-2:-1])
        computed.append(m.launch("compute", 10, queue=1, after=[upload]))
        m.mark("launched")
    m.wait(computed[-1])


def test_double_buffering():
    """106 ms. Only the first upload shows, and the kernel gains until the uploads set the pace."""
    profile = run(double_buffering, concurrent=True)
    assert gains(profile, "upload", [0.5, 1]) == approx([3 / 106, 6 / 106])
    assert gains(profile, "compute", [0.2, 0.4, 0.7, 1]) == approx([20 / 106, 40 / 106, 43 / 106, 46 / 106])


def test_fork_and_join():
    def program(m):
        split = m.launch("split", 10)
        long, short = (
            m.launch(name, ms, device=name, after=[split]) for name, ms in (("long", 50), ("short", 30))
        )
        m.wait(m.launch("merge", 40, after=[long, short]))

    profile = run(program)
    assert gains(profile, "long", [0.2, 0.4, 1]) == approx([0.1, 0.2, 0.2])
    assert gains(profile, "short", [1]) == [0]
    assert gains(profile, "merge", [0.5]) == approx([0.2])
    ranking = profile.what_if().query("kind == 'kernel'")["target"].unique().tolist()
    assert ranking == ["merge", "long", "split", "short"]


@pytest.mark.parametrize("unordered", [False, True], ids=["two queues", "one out-of-order queue"])
@pytest.mark.parametrize(("concurrent", "expected"), [(False, [0.6, 0.4]), (True, [1 / 3, 0])])
def test_one_device_takes_turns_or_does_not(unordered, concurrent, expected):
    def program(m):
        m.wait(m.launch("a", 60, queue=0), m.launch("b", 40, queue=0 if unordered else 1))

    profile = run(program, concurrent=concurrent, unordered=[0] if unordered else [])
    assert gains(profile, "a", [1]) + gains(profile, "b", [1]) == approx(expected)
    assert ("same time on one device" in str(profile.what_if()["caveat"][0])) == concurrent


def test_an_out_of_order_queue_adds_no_order_of_its_own():
    def program(m):
        first, other = m.launch("first", 10), m.launch("other", 25)
        m.wait(m.launch("second", 20, after=[first]), other)

    profile = run(program, concurrent=True, unordered=[0])
    assert gains(profile, "first", [0.3, 1]) == approx([0.1, 1 / 6])


def test_the_biggest_kernel_gains_nothing_behind_host_work():
    def program(m):
        for _ in range(5):
            hidden = m.launch("big", 60, line=3)
            with m.region("prepare"):
                m.work(80)
            m.wait(hidden, m.launch("small", 20, line=4))

    profile = run(program)
    assert profile.summary()["name"][0] == "big"
    most = profile.what_if(speedups=1).set_index("target")["gain"].to_dict()
    assert most == approx({"prepare": 0.2, "small": 0.2, "In[1] line 4": 0.2, "big": 0, "In[1] line 3": 0})


def requests(m):
    m.work(500)
    for _ in range(11):
        m.work(10)
        with m.region("request"):
            m.wait(m.launch("infer", 30))
            with m.region("reply"):
                m.work(10)
        m.mark("served", 8)


def test_a_points_gain_leaves_out_what_is_not_its_own():
    profile = run(requests)
    assert gains(profile, "infer", [0.5]) == approx([165 / 1050])
    assert gains(profile, "infer", [0.5], "served") == approx([15 / 50])
    assert gains(profile, "infer", [0.5], "request") == approx([15 / 40])
    assert gains(profile, "infer", [0.5], "request (throughput)") == approx([15 / 50])
    assert gains(profile, "infer", [0.5], "reply") == [0]
    assert gains(profile, "request", [0.5], "reply") == approx([0.5])
    assert gains(profile, "request", [0.5]) == approx([true_gain(requests, "request", 0.5)])


def test_latency_can_rise_when_the_host_gets_to_its_wait_sooner():
    def program(m):
        launched = m.launch("slow", 100)
        with m.region("other work"):
            m.work(60)
        with m.region("fetch"):
            m.wait(launched)

    assert gains(run(program), "other work", [0.5], "fetch") == approx([-0.75])


def test_threads_that_share_a_device():
    def program(m):
        for _ in range(4):
            for thread, name, ms in ((2, "a", 30), (3, "b", 10)):
                with m.thread(thread):
                    m.wait(m.launch(name, ms, queue=thread))
                    m.work(5)
                    m.mark("done")
        m.join()

    profile = run(program)
    for target in "ab":
        assert gains(profile, target, [0.4]) == approx([true_gain(program, target, 0.4)])
    assert "3 host threads" in profile.what_if()["caveat"][0]


def test_a_consumer_follows_its_producer():
    m = Machine()
    for _ in range(20):
        with m.region("load"):
            m.work(30)
        with m.thread(2), m.region("train"):
            m.wait(m.launch("step", 10))
    m.join()
    profile = m.profile()
    assert gains(profile, "load", [0.5]) == approx([300 / 610])
    assert gains(profile, "step", [1]) == approx([10 / 610])


def test_a_wait_that_lasts_until_its_queue_is_empty():
    def program(m):
        for _ in range(5):
            first, second = m.launch("a", 10), m.launch("b", 20)
            m.wait(first, until=[second])
            m.work(10)

    answer = run(program).what_if("b", 0.5)
    assert answer["gain"][0] == approx(0.25)
    assert answer["caveat"][0].startswith("5 waits lasted until another command")


@pytest.mark.parametrize(("on_host", "gain"), [(True, 10 / 31), (False, 0)])
def test_on_a_cpu_device_a_wait_may_run_another_queues_kernel(on_host, gain):
    m = Machine()
    for _ in range(5):
        copy, kernel = m.launch("copy", 1, queue=1, kind="copy"), m.launch("a", 20)
        m.wait(copy, until=[kernel])
        m.wait(kernel)
        m.work(10)
    assert gains(m.profile(host_devices=["gpu"] * on_host), "a", [0.5]) == approx([gain])


@pytest.mark.parametrize(("host_ms", "suspect"), [(30.1, True), (40, False), (20, False)])
def test_a_host_that_keeps_time_with_the_device_gets_a_caveat(host_ms, suspect):
    def program(m):
        for _ in range(8):
            m.launch("a", 30)
            m.work(host_ms)

    assert ("no wait recorded" in str(run(program).what_if()["caveat"][0])) == suspect


def test_work_in_flight_at_the_end_counts():
    def program(m):
        m.launch("tail", 100)
        m.work(40)

    assert gains(run(program), "tail", [0.5, 1]) == approx([0.5, 0.6])
