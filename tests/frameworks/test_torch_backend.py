"""Driving torch.profiler where no tracer sees PyTorch's kernels."""

import sys
import threading
import time
from functools import partial
from importlib import import_module

import pytest

import gpuprof_nb as gp
from gpuprof_nb._capture import callsite
from gpuprof_nb._capture.patching import OnImport
from gpuprof_nb._frontends.dashboard.monitor import Monitor
from tests.frameworks import torch_stand_in
from tests.helpers import eventually, here, our_threads, python, values
from tests.importers.written_traces import cells, noted


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setattr(callsite, "not_the_users", {*callsite.not_the_users, torch_stand_in.__file__})
    return lambda interface="hip": torch_stand_in.install(
        interface, lambda *pair: monkeypatch.setitem(sys.modules, *pair)
    )


def session():
    return gp.Session(backends="torch")


def test_its_records_join_the_profile_on_one_clock_with_regions_and_sampled_lines(install):
    torch = install()
    torch.work("before", 10)
    with session() as running:
        for name in ("first", "second"):
            with gp.region(name):
                line, *_ = here(), time.sleep(0.1), torch.work(name, 30_000)
    profile = running.profile
    commands, regions = profile.commands, profile.regions
    assert cells(commands, "name", "backend", "device", "duration_ns", "region", "thread") == [
        (name, "torch", "hip:0", 30_000_000, number, threading.get_ident())
        for number, name in enumerate(["first", "second"])
    ]
    assert set(cells(commands, "file", "line")) == {(__file__, line)}
    assert (regions["start_ns"] < commands["start_ns"]).all()
    assert cells(profile.dependencies, "id", "after") == [(1, 0), (3, 2)]
    assert values(profile, "device.busy").max() == 100
    assert profile.what_if("first", 0.5).query("kind == 'kernel'")["gain"].item() > 0
    assert noted(profile, "sampled every 5 ms, not exact")
    assert (torch.running, our_threads()) == (None, [])


@pytest.mark.parametrize(("interface", "activity"), [("hip", "CUDA"), ("xpu", "XPU")])
def test_it_starts_only_when_the_cell_first_uses_the_device(install, interface, activity):
    torch = install(interface)
    original = torch.cuda._lazy_init
    with session():
        pass
    assert (torch.started, torch.cuda.initialised, torch.cuda._lazy_init) == ([], False, original)
    with session() as running:
        torch.work("kernel", 10)
    assert (torch.started, torch.cuda._lazy_init) == ([[activity]], original)
    assert running.profile.commands["device"].tolist() == [f"{interface}:0"]


def test_the_users_own_profiler_always_wins(install):
    torch = install()
    with session() as interrupted:
        torch.work("ours", 10)
        theirs = torch.profiler.profile(["CPU"])
        theirs.start()
        torch.work("theirs", 10)
    with session() as refused:
        torch.work("theirs", 10)
    assert torch.running is theirs
    assert interrupted.profile.commands["name"].tolist() == ["ours"]
    assert noted(interrupted.profile, "stopped when your code started torch.profiler")
    assert noted(refused.profile, "running already")


def test_a_first_use_on_another_thread_is_a_note(install):
    torch = install()
    with session() as running:
        thread = threading.Thread(target=torch.work, args=["kernel", 10])
        thread.start()
        thread.join()
    assert (torch.started, noted(running.profile, "another thread")) == ([], True)


def test_a_stop_on_another_thread_does_not_leave_the_profiler_running(install):
    torch, running = install(), session().start()
    torch.work("kernel", 10)
    (thread := threading.Thread(target=running.stop)).start()
    thread.join()
    eventually(lambda: torch.running is None)
    assert noted(running.profile, "only on the thread that started it")


@pytest.mark.parametrize("step", ["start", "stop", "export_chrome_trace"])
def test_a_failing_profiler_is_a_note(install, monkeypatch, step):
    torch = install()
    monkeypatch.setattr(torch_stand_in.Profile, step, lambda *_: 1 / 0)
    with session() as running:
        torch.work("kernel", 10)
    assert (noted(running.profile, "ZeroDivisionError"), our_threads()) == (True, [])


def test_a_trace_on_another_clock_is_refused(install, monkeypatch):
    torch = install()
    with session() as running:
        torch.work("kernel", 10)
        monkeypatch.setattr(torch_stand_in, "BASE_NS", torch_stand_in.BASE_NS - 10**15)
    assert (running.profile.commands.empty, noted(running.profile, "not on this machine's clock")) == (
        True,
        True,
    )


def test_the_dashboards_monitor_leaves_the_profiler_to_cells(install):
    torch = install()
    monitor = Monitor("10ms", "default")
    with session() as running:
        torch.work("kernel", 10)
    monitor.stop()
    assert len(running.profile.commands) == 1


def test_devices_are_listed_without_initialising_them(install):
    torch = install()
    assert cells(gp.devices().query("backend == 'torch'"), "device", "available") == [("hip:0", True)]
    assert not torch.cuda.initialised


def test_torch_is_never_imported_for_the_user(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')")
    script = """
        import sys, gpuprof_nb as gp
        gp.Session().start().stop(), gp.devices()
        print("torch" in sys.modules)
        """
    assert python(script, cwd=tmp_path) == "False"


def test_two_back_ends_can_watch_for_one_import(tmp_path, monkeypatch):
    (tmp_path / "watched.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    heard, before = [], list(sys.meta_path)
    for number in range(2):
        OnImport("watched", partial(heard.append, number)).start()
    loader = import_module("watched").__loader__
    del sys.modules["watched"]
    assert (sorted(heard), sys.meta_path, "exec_module" in vars(loader)) == ([0, 1], before, False)
