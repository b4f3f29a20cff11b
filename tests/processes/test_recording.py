"""What a session records of a real cluster."""

import asyncio
import inspect
import json
import time

import dask
import pandas as pd
import pytest
from distributed import Client

import gpuprof_nb as gp
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._processes.dask import receiver
from gpuprof_nb._views.result.explorer import Explorer
from tests.helpers import eventually, our_threads, python
from tests.importers.written_traces import cells, noted
from tests.kernel import running_kernel
from tests.processes import work
from tests.processes.clusters import is_clean, local_cluster, on
from tests.processes.conftest import NAMES, TASKS

TABLES = ("samples", "metrics", "commands", "waits", "dependencies", "regions", "marks", "command_counters")


def counts(table):
    return {name: count for name, count in table["worker"].value_counts().items() if count}


def test_every_kernel_wait_and_task_is_there_once_under_its_worker(profile):
    launches = {"notebook": 1, **{name: 2 * count for name, count in TASKS.items()}}
    assert counts(profile.commands) == counts(profile.waits) == counts(profile.dependencies) == launches
    assert counts(profile.regions.query("name == 'step'")) == counts(profile.marks) == TASKS
    assert (profile.notes, set(profile.dropped.values())) == ([], {0})
    assert cells(profile.by_worker(), "worker", "threads", "tasks", "commands", "clock_uncertainty_ns") == [
        ("notebook", None, 0, 1, 0),
        ("0", 2, TASKS["0"] + 1, launches["0"], 0),
        ("1", 2, TASKS["1"], launches["1"], 0),
    ]


def test_worker_is_a_last_column_that_one_process_does_not_have(profile):
    with gp.Session(backends="host") as alone:
        pass
    for name in TABLES:
        assert list(getattr(profile, name)) == [*SCHEMAS[name], "worker"]
        assert list(getattr(alone.profile, name)) == list(SCHEMAS[name])
    assert alone.profile.by_worker().empty
    assert alone.profile.by_worker().dtypes.equals(profile.by_worker().dtypes)


def test_ids_threads_and_queues_are_unique_and_references_stay_on_their_worker(profile):
    commands, waits, regions = profile.commands, profile.waits, profile.regions.set_index("id")
    assert sorted([*commands["id"], *waits["id"]]) == list(range(len(commands) + len(waits)))
    assert (commands["id"].is_monotonic_increasing, regions.index.is_unique) == (True, True)
    assert all(commands.groupby(column)["worker"].nunique().eq(1).all() for column in ("thread", "queue"))
    pairs = profile.dependencies
    assert list(commands.set_index("id").loc[pairs["after"], "worker"]) == list(pairs["worker"])
    assert list(waits.set_index("id").loc[pairs["id"], "worker"]) == list(pairs["worker"])


def test_kernels_belong_to_their_region_and_that_to_its_task(profile):
    commands, regions = profile.commands.query("worker != 'notebook'"), profile.regions.set_index("id")
    inner = regions.loc[commands["region"]]
    tasks = regions.loc[inner["parent"]]
    assert (set(inner["name"]), set(tasks["name"]), tasks["parent"].isna().all()) == (
        {"inner"},
        {"step"},
        True,
    )
    assert cells(tasks, "worker", "thread") == cells(commands, "worker", "thread")
    assert (tasks["start_ns"].array < commands["enqueued_ns"].array).all()
    assert set(commands["region"].value_counts()) == {2}
    [line] = profile.by_line().query("launches > 0").itertuples()
    assert (line.source, line.launches, "grind(queue" in line.code) == ("work.py", len(commands) + 1, True)


def test_points_and_counters_add_up(profile):
    points, total = profile.progress().set_index("name"), sum(TASKS.values())
    assert (points.loc["items", "delta"], *points.loc[["step", "inner"], "departure"]) == (
        3 * total,
        total,
        total,
    )
    given = {(name, 10 * int(name) + n) for name in NAMES for n in range(TASKS[name])}
    numbers = cells(profile.samples.query("metric == 'number'"), "worker", "value")
    assert (set(numbers), len(numbers), "number" in profile.timeseries()) == (given, total, True)


def test_the_device_and_the_host_that_all_share_count_once(profile):
    [device] = profile.utilization().itertuples()
    assert device.busy_ns <= min(device.span_ns, profile.commands["duration_ns"].sum())
    described = profile.metrics.query("available and device not in ('progress', 'user')")
    assert described["metric"].is_unique
    assert set(cells(described, "device", "worker")) == {(device.device, None), ("host", "notebook")}


def test_it_saves_loads_exports_and_compares_whole(profile, tmp_path):
    profile.save(path := tmp_path / "cluster.gpuprof", sources=True)
    loaded = gp.load(path)
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(profile, name), obj=name)
    for name in ("by_worker", "what_if", "by_line", "findings", "by_kernel"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(profile, name)(), obj=name)
    for name in ("trace.json", "a.speedscope.json", "page.html", "curves.coz", "commands.csv"):
        loaded.export(tmp_path / name)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"0/host", "1/host"} <= {
        event["args"]["name"] for event in events if event["ph"] == "M" and "name" in event["args"]
    }
    assert sum(event.get("cat") == "kernel" for event in events) == len(profile.commands)
    assert list(pd.read_csv(tmp_path / "commands.csv"))[-1] == "worker"
    assert set(gp.compare(profile, loaded).kernels["ratio"]) == {1}
    assert "2 workers" in python(
        f"from gpuprof_nb._frontends.cli import main; main(['report', {str(path)!r}])"
    )


def test_a_module_has_the_text_that_the_workers_ran(client, tmp_path):
    line = "cl.enqueue_fill_buffer(queue, buffer, b'x', 0, 4).wait()"
    source = f"import pyopencl as cl\ndef fill(queue, buffer):\n    {line}\n"
    (module := tmp_path / "edited_later.py").write_text(source)
    client.run(work.load, module)
    with gp.Session(cluster=client) as session:
        module.write_text(f"# one more line\n{source}")
        on(client, "0", work.call, "edited_later", "fill").result()
    assert cells(session.profile.by_line().query("line == 3"), "code") == [(line,)]


def test_nothing_stays_after_the_stop(profile, client):
    eventually(lambda: is_clean(client))
    assert our_threads() == []


def test_names_come_from_keys_and_results_and_errors_are_unchanged(client):
    async def awaited():
        await asyncio.sleep(0.01)
        return work.launch()

    with gp.Session(cluster=client) as session:
        assert client.compute(dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(3)])).result() == 3
        client.submit(work.launch, key=("load-chunk-5f3a9c0d", 4, 2)).result()
        client.submit(awaited).result()
        with pytest.raises(ZeroDivisionError):
            client.submit(divmod, 1, 0).result()
    regions = session.profile.regions.set_index("id")
    assert regions["name"].value_counts().to_dict() == {
        "abs": 3,
        "sum": 1,
        "load-chunk": 1,
        "awaited": 1,
        "divmod": 1,
    }
    assert regions["end_ns"].notna().all()
    assert list(regions.loc[session.profile.commands["region"], "name"]) == ["load-chunk", "awaited"]


def test_sessions_nest_and_a_backlog_comes_in_small_batches(client, monkeypatch):
    monkeypatch.setattr(receiver, "_MOST_ROWS", 50)
    with gp.Session(cluster=client) as outer:
        on(client, "0", work.step, 1).result()
        with gp.Session(cluster=client) as inner:
            on(client, "1", work.step, 1, launches=500).result()
            eventually(lambda: len(inner.profile.commands) == 500)
        on(client, "0", work.step, 1).result()
    assert (counts(inner.profile.regions), counts(outer.profile.regions)) == ({"1": 2}, {"0": 4, "1": 2})
    assert (len(outer.profile.commands), inner.profile.commands["end_ns"].count()) == (504, 500)
    assert inner.profile.stats["cluster"]["batches"] > 4 * 500 / 50


def test_work_from_before_the_start_is_left_out(client, tmp_path):
    def keep_launching():
        while not (tmp_path / "stop").exists():
            work.launch()

    busy = on(client, "0", keep_launching)
    with gp.Session(cluster=client) as session:
        eventually(lambda: len(session.profile.commands) > 10)
    (tmp_path / "stop").touch()
    busy.result()
    profile = session.profile
    assert min(profile.commands["enqueued_ns"].min(), profile.waits["start_ns"].min()) >= 0
    assert (profile.regions.empty, profile.commands["region"].count()) == (True, 0)


def test_a_slow_worker_is_a_straggler_and_what_if_follows_it_across_workers(client):
    def stage(seconds, *inputs):
        time.sleep(seconds)

    def run(slow=0.2):
        with gp.Session(cluster=client) as session:
            last = None
            for _ in range(4):
                last = [on(client, "0", stage, 0.04, last), on(client, "1", stage, slow, last)]
                last = on(client, "0", work.nap, 0.1, last)
            last.result()
        return session.profile

    profile = run()
    [finding] = profile.findings().query("kind == 'straggler'").itertuples()
    assert finding.evidence.startswith("On worker 1, the task stage took a median of 2")
    [row] = profile.what_if("stage", 0.5).itertuples()
    slow = profile.regions.query("name == 'stage' and worker == '1'")
    saved_ns = row.gain * profile.stats["duration_ns"]
    assert saved_ns == pytest.approx((slow["end_ns"] - slow["start_ns"]).sum() / 2, rel=0.2)
    assert "tasks follow their inputs" in row.caveat
    assert "straggler" not in set(run(slow=0.04).findings()["kind"])


def test_the_magic_finds_the_client_and_the_cell_that_defined_the_task(client, tmp_path):
    definition = """import numpy as np
from tests.processes import work
def task(_):
    queue, buffer, grind = work._device()
    with work._launching:
        grind(queue, (1,), None, buffer, np.uint32({})).wait()"""
    with running_kernel(tmp_path) as kernel:
        root = str(inspect.getfile(work)).removesuffix("/tests/processes/work.py")
        kernel.value(f"import sys; sys.path.insert(0, {root!r})\n%load_ext gpuprof_nb")
        for flags, words in (
            ("client", "'client' is not defined"),
            ("sys", "distributed.Client, not module"),
            ("sys.client", "no attribute 'client'"),
            ("c[0]", "needs the name of a variable"),
        ):
            reply = kernel.run(f"%%gpuprof --cluster {flags}\nprint('ran')")
            assert (reply.ok, words in reply.printed, "ran" in reply.printed.split()) == (False, True, False)
        assert kernel.value("'distributed' in sys.modules or 'dask' in sys.modules") == "False"
        kernel.value(f"import distributed; client = distributed.Client({client.scheduler.address!r})")
        count = kernel.run("\n" + definition.format(2) + "\nolder = task").content["execution_count"]
        kernel.value("\n" + definition.format(1))  # it differs only in a constant
        reply = kernel.run("%%gpuprof --cluster client -o p\nlen(client.gather(client.map(older, range(6))))")
        assert (reply.raise_on_error().value, "2 workers" in reply.displays[-1]["text/plain"]) == ("6", True)
        assert kernel.value(
            "p.by_line().query('launches > 0')[['source', 'line', 'launches']].values.tolist(), p.notes"
        ) == (f"([['In[{count}]', 7, 6]], [])")
        kernel.value("def f(c):\n    %gpuprof --cluster c -o q c.submit(task, 9).result()\nf(client)")
        assert kernel.value("len(q.commands)") == "1"


def test_workers_that_are_threads_of_the_notebook_count_once(any_opencl):
    with (
        local_cluster(2, processes=False, protocol="tcp://") as client,
        gp.Session(cluster=client) as session,
    ):
        client.gather(client.map(work.step, range(6)))
    profile = session.profile
    assert (counts(profile.commands), profile.by_worker()["tasks"].tolist()) == ({"notebook": 12}, [6])
    assert noted(profile, "Workers 0 and 1: a thread of another's process")
    assert " · 12 commands" in (shown := Explorer(profile._recording).headline) and "worker" not in shown


def test_what_is_no_running_plain_client_is_refused(client):
    for given in (client.cluster, client.scheduler.address):
        with pytest.raises(TypeError, match=r"pass distributed\.Client\(it\)"):
            gp.Session(cluster=given)
    with Client(client.scheduler.address, set_as_default=False) as closed:
        session = gp.Session(cluster=closed)
    with pytest.raises(ValueError, match="not running, but closed"):
        session.start()

    async def asynchronous():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            gp.Session(cluster=own)

    with pytest.raises(ValueError, match="asynchronous"):
        asyncio.run(asynchronous())
