"""The public API, with no device."""

import doctest
import time

import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.protocols import Backend, Tracer
from gpuprof_nb._model import units
from gpuprof_nb._session import registry
from gpuprof_nb._store.batch import Batch, Handler
from tests.helpers import our_threads, python

CONTRACT = {
    "samples": "time_ns device metric value",
    "metrics": "device metric unit description resolution_ns available reason",
    "commands": "id name kind backend device queue thread region enqueued_ns start_ns end_ns duration_ns "
    "bytes global_size local_size file line stack registers shared_bytes architecture multiprocessors",
    "waits": "id thread start_ns end_ns file line stack",
    "dependencies": "id after",
    "summary": "name kind device calls total_ns mean_ns min_ns p50_ns p99_ns max_ns share",
    "utilization": "device span_ns busy_ns idle_ns kernel_ns copy_ns",
}


def table_of(profile, name):
    table = getattr(profile, name)
    return table() if callable(table) else table


@pytest.fixture(scope="module")
def busy_profile(any_opencl):
    import pyopencl as cl
    import pyopencl.array as cla

    context = cl.create_some_context(interactive=False)
    with gp.Session() as session:
        (cla.zeros(cl.CommandQueue(context), 8, "f4") + 1).get()
    return session.profile


@pytest.mark.parametrize("name", CONTRACT)
def test_tables_have_the_contracts_columns_and_keep_their_dtypes_when_empty(name, busy_profile):
    empty, full = table_of(gp.Session(metrics="none").start().stop(), name), table_of(busy_profile, name)
    assert (empty.empty, full.empty) == (True, False)
    assert list(empty.columns) == list(full.columns) == CONTRACT[name].split()
    assert list(map(str, empty.dtypes)) == list(map(str, full.dtypes))


def test_the_public_names_are_few_and_load_lazily():
    script = """
        import sys, gpuprof_nb as gp
        print([name for name in ("numpy", "pandas", "bokeh", "pyopencl") if name in sys.modules])
        print(*(name for name in dir(gp) if not name.startswith("_")), gp.last())
    """
    names = "Profile Session benchmark compare counter dashboard devices last load"
    names += " load_ipython_extension memory metrics progress region unload_ipython_extension"
    assert python(script).splitlines() == ["[]", f"{names} None"]


def test_start_and_stop_are_idempotent_and_a_session_can_run_again():
    session = gp.Session()
    with pytest.raises(RuntimeError, match="has not started"):
        session.stop()
    assert session.start() is session.start()
    first = session.stop()
    assert session.stop() is session.profile is gp.last() is first
    assert session.start().stop() is not first
    assert our_threads() == []


def test_sessions_may_stop_in_any_order():
    first, second = gp.Session(backends="host").start(), gp.Session(backends="host").start()
    first.stop()
    time.sleep(0.05)
    profile = second.stop()
    assert (profile.notes, profile.samples.empty, our_threads()) == ([], False, [])


def test_an_error_in_the_block_passes_through_and_the_profile_is_kept():
    with pytest.raises(ZeroDivisionError), gp.Session() as session:
        _ = 1 / 0
    assert gp.last() is session.profile


def test_what_was_not_measured_has_a_reason():
    with gp.Session(interval=60) as session:
        pass
    metrics = session.profile.metrics.set_index("metric")
    assert (metrics["available"] == metrics["reason"].isna()).all()
    assert "shorter than one sample" in metrics["reason"]["host.cpu"]
    assert "No command" in metrics["reason"]["device.busy"]
    assert set(session.profile.samples["metric"]) == {"host.memory"}
    assert session.profile.stats["longest_gap_ns"] is None


def test_a_metric_of_a_back_end_that_is_left_out_says_so():
    metrics = gp.Session(metrics="device.busy", backends="host").start().stop().metrics
    assert metrics["reason"].tolist() == ["No chosen back end has this metric."]


def test_changing_a_table_does_not_change_the_profile(busy_profile):
    commands = busy_profile.commands
    commands["name"] = "changed"
    busy_profile.notes.append("changed")
    assert "changed" not in {*busy_profile.commands["name"], *busy_profile.notes}


def test_devices_has_a_row_for_each_back_end_even_a_broken_one(monkeypatch):
    monkeypatch.setitem(registry.BACKENDS, "broken", Backend("broken", (), lambda: 1 / 0))
    found = gp.devices()
    assert list(found.columns) == ["backend", "device", "name", "available", "reason"]
    assert set(found["backend"]) == {"amd", "host", "intel", "nvidia", "opencl", "torch", "broken"}
    assert "ZeroDivisionError" in found.query("backend == 'broken' and not available")["reason"].item()


class FaultyTracer(Tracer):
    def __init__(self, ring, catalog, fault):
        self.ring, self.fault = ring, fault
        self.handler = catalog.handlers.code(
            Handler(lambda _: self.maybe_fail("handle"), "faulty", "commands")
        )

    def maybe_fail(self, step):
        if step == self.fault:
            raise OSError(f"broke in {step}")

    def start(self):
        self.maybe_fail("start")

    def stop(self):
        self.maybe_fail("stop")

    def hand_over(self):
        pass

    def poll(self, closing):
        self.maybe_fail("poll")
        return Batch()

    def empty_reason(self):
        return "Nothing to see."


@pytest.mark.parametrize("fault", ["start", "handle", "poll", "stop"])
def test_a_failing_tracer_is_a_note_and_the_rest_goes_on(monkeypatch, fault):
    made = []

    def make(ring, catalog):
        made.append(FaultyTracer(ring, catalog, fault))
        return made[0]

    monkeypatch.setitem(registry.BACKENDS, "faulty", Backend("faulty", (), list, tracer=make))
    with gp.Session() as session:
        for _ in range(3):
            made[0].ring.add((made[0].handler,))
    profile = session.profile
    assert sum("The faulty back end" in note and f"broke in {fault}" in note for note in profile.notes) == 1
    assert profile.dropped["commands"] == (3 if fault == "handle" else 0)
    assert (profile.samples.empty, our_threads()) == (False, [])


@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        ({"metrics": "hots"}, ValueError, "unknown metric 'hots'; sets: default, all, .*host.cpu"),
        ({"metrics": []}, ValueError, "no metric was named"),
        ({"metrics": 3}, TypeError, "expected names"),
        (
            {"backends": ["host", "vulkan"]},
            ValueError,
            "unknown back end 'vulkan'; back ends: amd, host, intel, nvidia, opencl, torch",
        ),
        ({"interval": "fast"}, ValueError, "cannot read the interval 'fast'"),
        ({"interval": 0}, ValueError, "out of range"),
        ({"interval": float("nan")}, ValueError, "cannot read"),
        ({"interval": None}, TypeError, "the interval is text"),
    ],
)
def test_bad_arguments_name_their_cause(options, error, said):
    with pytest.raises(error, match=said):
        gp.Session(**options)


def test_docstring_examples_run():
    failed, attempted = doctest.testmod(units)
    assert (failed, attempted > 0) == (0, True)
