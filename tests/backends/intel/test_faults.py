"""A driver that refuses, or lacks a part. The cell runs all the same, and the note has the cure."""

import pytest

from gpuprof_nb._backends.intel import libraries, permission
from gpuprof_nb._backends.intel.abi import Result
from gpuprof_nb._backends.intel.loader import CallError
from tests.backends.intel.scripts import described, sampled

I915, XE = "dev.i915.perf_stream_paranoid", "dev.xe.observation_paranoid"
DENIED, UNKNOWN = Result.ERROR_INSUFFICIENT_PERMISSIONS.value, Result.ERROR_UNKNOWN.value


@pytest.mark.parametrize(
    ("driver", "settings", "user", "status", "named", "blames_others"),
    [
        (None, {I915: 1}, 1000, UNKNOWN, [I915], False),
        (None, {I915: 0, XE: 1}, 1000, UNKNOWN, [XE], False),
        (None, {XE: 0}, 1000, UNKNOWN, [], True),
        (None, {XE: 1}, 0, UNKNOWN, [XE], True),
        (None, {}, 1000, UNKNOWN, [I915, XE], True),
        (None, {}, 0, DENIED, [I915, XE], False),
        ("i915", {I915: 0, XE: 1}, 1000, UNKNOWN, [], True),
        ("xe", {I915: 1, XE: 1}, 1000, UNKNOWN, [XE], False),
        ("xe", {}, 1000, UNKNOWN, [XE], True),
    ],
)
def test_the_cure_names_the_sysctl_that_is_in_the_way(
    monkeypatch, tmp_path, driver, settings, user, status, named, blames_others
):
    if driver:
        (tmp_path / driver).mkdir()
        (tmp_path / "renderD128/device").mkdir(parents=True)
        (tmp_path / "renderD128/device/driver").symlink_to(tmp_path / driver)
    monkeypatch.setattr(libraries, "_RENDER_NODES", tmp_path)
    for name, value in settings.items():
        (file := tmp_path / name.replace(".", "/")).parent.mkdir(parents=True)
        file.write_text(f"{value}\n")
    monkeypatch.setattr(permission, "_SETTINGS", tmp_path)
    monkeypatch.setattr(permission.os, "geteuid", lambda: user)
    cure = permission.with_cure(CallError("open", status), "Something else.")
    assert [name for name in (I915, XE) if f"`sudo sysctl {name}=0`" in cure] == named
    assert ("Something else." in cure) == blames_others


@pytest.mark.parametrize("call", ["zetMetricStreamerOpen", "zetContextActivateMetricGroups"])
def test_a_denied_stream_leaves_telemetry_and_nothing_open(ran, call):
    got = ran("record('p', metrics='device.clock,ComputeBasic')", **{call: DENIED})
    profile = got.profiles["p"]
    assert sampled(profile) == {"intel:0": ["device.clock"]}
    assert profile.notes == [described(profile, "XVE_ACTIVE").reason]
    assert got.noted("p", f"{call} gave ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS")
    assert (got.noted("p", "sudo sysctl dev."), got.calls[-1]) == (True, "zeContextDestroy")


def test_groups_that_are_refused_work_as_soon_as_they_are_allowed(ran):
    got = ran("""
        from gpuprof_nb._backends.intel import libraries, permission
        permission._SETTINGS = libraries._RENDER_NODES = Path()
        os.makedirs("dev/xe")
        Path("dev/xe/observation_paranoid").write_text("1")
        record("named"), record("set", metrics="hardware")
        print(refusal(metrics="RenderBasic"))
        print(gp.metrics()["reason"].dropna().item())
        Path("dev/xe/observation_paranoid").write_text("0")
        record("allowed")
    """)
    said = "intel:0 cannot be sampled: zetMetricGroupGet gave ZE_RESULT_ERROR_UNKNOWN"
    assert [said in line for line in got.printed] == [True, True]
    for name in ("named", "set"):
        assert (got.noted(name, said), said in described(got.profiles[name], "ComputeBasic").reason) == (
            True,
            True,
        )
    assert (len(sampled(got.profiles["allowed"])["intel:0"]), got.profiles["allowed"].notes) == (40, [])


def test_without_the_metrics_libraries_there_is_still_telemetry(ran):
    got = ran("record('p', metrics='device.clock,hardware')", no_libraries=1)
    assert sampled(got.profiles["p"]) == {"intel:0": ["device.clock"]}
    assert got.noted("p", "Install Intel's Metrics Discovery")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"zeInit": Result.ERROR_UNINITIALIZED.value}, "/dev/dri"),
        ({"crash": 1}, "died (exit code 9"),
        ({"gpus": 0}, "sees no Intel GPU"),
    ],
)
def test_a_driver_that_lists_nothing_is_a_note(ran, settings, said):
    script = """
        record("p", 0.05, metrics="host.memory,hardware", backends="intel,host")
        print(gp.devices().query("backend == 'intel'")["reason"].item())
    """
    got = ran(script, **settings)
    assert (said in got.printed[0], got.noted("p", said)) == (True, True)
    assert sampled(got.profiles["p"]) == {"host": ["host.memory"]}
