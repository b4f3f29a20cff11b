"""A folder with a file for each process of a job."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import pandas as pd
import pytest

import gpuprof_nb as gp
from tests.importers.written_traces import cells, launch, noted, span, torch_text
from tests.processes.clusters import ROOT

MS = 1_000_000
SCRIPT = """
import os, pathlib, sys, time
import gpuprof_nb as gp
from tests.processes import work
rank, folder = int(os.environ["OMPI_COMM_WORLD_RANK"]), pathlib.Path(sys.argv[1])
def barrier(name):
    (folder / f".{name}{rank}").touch()
    while len(list(folder.glob(f".{name}*"))) < 3:
        time.sleep(0.005)
for turn in range(3):
    barrier(f"turn{turn}-")
    if turn == rank:
        work.step(rank, launches=rank + 1)
barrier("end")
"""


@pytest.fixture(scope="module")
def job(any_opencl, tmp_path_factory):
    """Three real processes under `gpuprof run`, which launch in turn."""
    folder = tmp_path_factory.mktemp("job")
    (script := folder / "train.py").write_text(SCRIPT)
    with ExitStack() as stack:
        command = [sys.executable, "-m", "gpuprof_nb", "run", "--quiet", script, folder]
        environment = {name: value for name, value in os.environ.items() if name != "RANK"}
        environment |= {"OMPI_COMM_WORLD_SIZE": "3", "PYTHONPATH": str(ROOT)}
        ranks = [
            stack.enter_context(
                subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment | {"OMPI_COMM_WORLD_RANK": str(rank)},
                    stderr=subprocess.DEVNULL,
                )
            )
            for rank in range(3)
        ]
        assert [rank.wait(120) for rank in ranks] == [0] * 3
    return folder


def test_our_files_join_on_one_clock_with_their_shared_device_once(job):
    profile = gp.load(job)
    assert list(profile.commands["worker"]) == ["rank 0", *["rank 1"] * 2, *["rank 2"] * 3]
    assert profile.commands["start_ns"].is_monotonic_increasing
    assert sorted([*profile.commands["id"], *profile.waits["id"]]) == list(range(12))
    regions = profile.regions.set_index("id")
    assert list(regions.loc[profile.commands["region"], "worker"]) == list(profile.commands["worker"])
    assert (len(profile.utilization()), profile.notes) == (1, [])
    launches = profile.samples.query("metric == 'device.launches'")
    assert (launches["value"] * launches["time_ns"].diff().fillna(10 * MS) / 1e9).sum() == pytest.approx(6)
    assert not profile.metrics.duplicated(["device", "metric"]).any()
    assert cells(profile.metrics.query("metric == 'host.cpu'"), "device", "worker") == [
        (f"rank {rank}/host", f"rank {rank}") for rank in range(3)
    ]
    assert profile.progress().set_index("name").loc["items", "delta"] == 9
    assert profile.samples.query("metric == 'number.sum'")["value"].iloc[-1] == 0 + 1 + 2
    assert cells(profile.samples.query("metric == 'number'"), "worker", "value") == [
        (f"rank {n}", n) for n in range(3)
    ]
    assert {"items.rate", "number"} <= set(profile.timeseries())
    assert "does not see across workers" in profile.what_if()["caveat"][0]


def test_a_joined_profile_accounts_for_all_its_time(job):
    profile = gp.load(job)
    times = profile.breakdown().groupby("kind")["time_ns"].sum()
    assert times.sum() == profile.stats["duration_ns"]
    assert times["kernel"] > 0


def test_a_joined_profile_may_lie_beside_its_parts(job, tmp_path):
    folder = shutil.copytree(job, tmp_path / "job")
    (profile := gp.load(folder)).save(folder / "all.gpuprof")
    profile.export(folder / "all.json")
    for again in (gp.load(folder / "all.gpuprof"), gp.load(folder)):
        for name in ("commands", "samples", "metrics", "regions", "marks", "waits", "dependencies"):
            pd.testing.assert_frame_equal(getattr(again, name), getattr(profile, name), obj=name)
    shutil.copy(folder / "train.gpuprof", folder / "copy.gpuprof")
    with pytest.raises(ValueError, match=r"several traces of rank \d, copy\.gpuprof, train\.gpuprof"):
        gp.load(folder)


def heading(profile):
    return repr(profile).splitlines()[0]


@pytest.mark.parametrize(("gone", "named"), [([1], "rank 1."), ([2], "rank 2."), ([0, 2], "ranks 0, 2.")])
def test_a_folder_that_lacks_ranks_says_which_and_claims_no_idle_time(job, tmp_path, gone, named):
    whole = gp.load(job)
    assert (heading(whole).endswith("nothing lost"), "partial" in whole.stats) == (True, False)
    assert whole.utilization()["idle_ns"].item() > 0
    for path in job.glob("*.gpuprof"):
        if gp.load(shutil.copy(path, tmp_path / "one.gpuprof"))._recording.about["rank"] not in gone:
            (tmp_path / "one.gpuprof").rename(tmp_path / f"{len(list(tmp_path.iterdir()))}.gpuprof")
    (tmp_path / "one.gpuprof").unlink(missing_ok=True)
    profile, phrase = gp.load(tmp_path), f"{len(gone)} of 3 ranks missing"
    assert (heading(profile).endswith(f"partial: {phrase}"), profile.stats["partial"]) == (True, [phrase])
    assert noted(profile, f"It lacks {named}")
    assert {"idle device", "imbalance"}.isdisjoint(profile.findings()["kind"])
    assert profile.utilization()["idle_ns"].isna().all()


def test_without_the_jobs_size_nothing_says_that_no_rank_is_missing(tmp_path, monkeypatch):
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        with gp.Session(backends="host", save=tmp_path / "job.gpuprof"):
            pass
    profile = gp.load(tmp_path)
    assert heading(profile).endswith("2 workers · 0 commands · losses unknown")
    assert noted(profile, "its last ones may be missing")


def test_a_file_whose_workers_do_not_match_its_tables_is_damaged(job, tmp_path):
    gp.load(job).save(whole := tmp_path / "whole.gpuprof")
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "bad.gpuprof", "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name == "gpuprof.json":
                (metadata := json.loads(data))["categories"]["commands"]["worker"].append("one more")
                data = json.dumps(metadata)
            target.writestr(name, data)
    with pytest.raises(ValueError, match=r"damaged.*commands has other workers"):
        gp.load(tmp_path / "bad.gpuprof")


def test_runs_that_followed_each_other_are_no_job(tmp_path):
    for name in ("before", "after"):
        with gp.Session(backends="host", save=tmp_path / f"{name}.gpuprof"):
            pass
    with pytest.raises(
        ValueError, match=r"after\.gpuprof, before\.gpuprof, that are not the ranks of one job"
    ):
        gp.load(tmp_path)
    (tmp_path / "after.gpuprof").unlink()
    assert "worker" not in gp.load(tmp_path).samples


def write_rank(path, late_us, compute_us, **header):
    """Five steps of 10 ms: each computes, and then sits in a collective until the step ends."""
    events = []
    for step in range(5):
        at = 1000 + 10_000 * step
        events += [span("user_annotation", "step", at - late_us, 9990)]
        events += launch("gemm", 2 * step + 1, at + 1 - late_us, at + 10 - late_us, compute_us)
        rest = (at + 20 + compute_us - late_us, 9900 - compute_us)
        events += launch("ncclDevKernel_AllReduce", 2 * step + 2, at + 3 - late_us, *rest)
    text = torch_text(events, baseTimeNanoseconds=17 * 10**17 + 1000 * late_us, **header)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def test_torch_traces_join_by_their_ranks_and_the_straggler_is_not_the_one_in_the_collective(tmp_path):
    for rank, name in enumerate(("c.pt.trace.json", "b.pt.trace.json.gz", "a.pt.trace.json")):
        job = {"rank": 4 * rank + 2, "world_size": 16}
        write_rank(tmp_path / name, 100 * rank, 9000 if rank == 1 else 3000, distributedInfo=job)
    profile = gp.load(tmp_path)
    names = ["rank 2", "rank 6", "rank 10"]
    assert cells(profile.by_worker(), "worker", "commands", "clock_uncertainty_ns") == [
        (n, 10, None) for n in names
    ]
    assert set(cells(profile.commands, "device", "worker")) == {(f"{name}/cuda:0", name) for name in names}
    assert set(profile.commands.query("name == 'gemm'").groupby("start_ns").size()) == {3}
    assert profile.commands["id"].is_unique
    assert noted(profile, "3 of the job's 16 ranks")
    assert noted(profile, "how well those agree was not measured")
    [finding] = profile.findings().query("kind == 'straggler'").itertuples()
    assert finding.evidence.startswith(
        "On rank 6, the kernel gemm took a median of 9 ms over 5 runs, against 3 ms"
    )
    assert finding.at_stake_ns is pd.NA  # a missing rank may have been slower still
    profile.export(tmp_path / "page.html")


def test_a_name_can_give_the_rank_and_two_files_of_one_rank_are_refused(tmp_path):
    for rank in (10, 9):
        write_rank(tmp_path / f"trace_rank-{rank}.json", 0, 3000)
    assert list(gp.load(tmp_path).by_worker()["worker"]) == ["rank 9", "rank 10"]
    write_rank(tmp_path / "rank9_step2.json", 0, 3000)
    with pytest.raises(ValueError, match="several traces of rank 9"):
        gp.load(tmp_path)


@pytest.mark.traces
def test_a_real_trace_joins_with_itself_as_another_rank(traces, tmp_path):
    text = gzip.decompress((traces / "hta/sampled_rank-0.json.gz").read_bytes()).decode()
    for rank in (0, 1):
        (tmp_path / f"{rank}.json").write_text(text.replace('"rank": 0', f'"rank": {rank}', 1))
    one, both = gp.load(tmp_path / "0.json"), gp.load(tmp_path)
    for name in ("commands", "waits", "dependencies", "regions", "samples"):
        assert len(getattr(both, name)) == 2 * len(getattr(one, name))
    assert list(both.utilization()["busy_ns"]) == 2 * list(one.utilization()["busy_ns"])
    assert {"straggler", "imbalance"}.isdisjoint(both.findings()["kind"])
    assert "2 workers" in repr(both)
