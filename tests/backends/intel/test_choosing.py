"""Listing and choosing groups, metrics and devices."""

import subprocess
import sys

import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.intel import libraries
from gpuprof_nb._model.metrics import Metric, select_metrics
from tests.backends.intel.scripts import described, sampled, series
from tests.helpers import python

STATES = ["XVE_ACTIVE", "XVE_STALL", "XVE_IDLE"]


def test_groups_are_listed_and_offered_everywhere(ran):
    got = ran("""
        from gpuprof_nb._frontends.magic import flags
        from gpuprof_nb._frontends.dashboard.controls import Controls
        offered = gp.metrics().query("backend == 'intel'")
        print(offered.groupby("set", sort=False).size().to_dict())
        print(offered.query("metric == 'PIXELS'").iloc[0, 1:5].tolist())
        print([name for name in Controls().metrics.options if name.endswith("Basic")])
        print(flags.parse_cell_line("--metrics default, renderbasic --backends intel:0").metrics)
        print(refusal(metrics="OnlyForQueries"))
        print(refusal(metrics="ComputeBasik"))
        print(refusal(backends="intel:3"))
    """)
    assert got.printed[:4] == [
        "{'default': 4, 'ComputeBasic': 40, 'RenderBasic': 5}",
        "['RenderBasic', 'PIXELS', '1/s', 'The made-up PIXELS, per second']",
        "['ComputeBasic', 'RenderBasic']",
        "default,renderbasic",
    ]
    assert got.printed[4].startswith("unknown metric 'OnlyForQueries'")
    assert "(the closest: ComputeBasic" in got.printed[5]
    assert got.printed[6] == "unknown device 'intel:3'; devices: intel:0"


def test_sets_names_and_globs_find_their_group(ran):
    choices = ("hardware", "all", "RenderBasic", "PIXELS", "xve_*", "ComputeBasic,RenderBasic")
    got = ran(f"for name, metrics in enumerate({choices}): record(name, 0.05, metrics=metrics)")
    hardware, everything, render, pixels, states, both = (
        sampled(got.profiles[str(number)])["intel:0"] for number in range(len(choices))
    )
    assert (len(hardware), both) == (40, hardware)
    assert [name for name in everything if not name.startswith("device.")] == hardware
    assert (render, pixels, states) == ([*STATES, "GpuTime", "PIXELS"], ["PIXELS"], STATES)
    opened = [call.split()[1] for call in got.calls if "Activate" in call and "none" not in call]
    assert opened == ["ComputeBasic"] * 2 + ["RenderBasic"] * 2 + ["ComputeBasic"] * 2
    assert [len(got.profiles[str(number)].notes) for number in range(len(choices))] == [0] * 5 + [1]
    assert "one metric group at a time, here ComputeBasic" in described(got.profiles["5"], "PIXELS").reason
    assert list(got.profiles["2"].timeseries("RenderBasic")) == render


def test_each_gpu_and_sub_device_has_its_own_series(ran):
    script = """
        print(*gp.devices().query("backend == 'intel'")["device"])
        metrics = "GPU_MEMORY_BYTE_READ,XVE_IDLE,EuIdle,device.clock,device.power"
        for name, backends in dict(every="intel", part="intel:0.1", second="intel:1").items():
            with recording(name, metrics if name == "every" else "hardware,device", backends) as session:
                settle_in(session, "device.power", 4)
        os.environ["ZE_AFFINITY_MASK"] = "0.0"
        print(*gp.devices().query("backend == 'intel' and available")["device"])
        record("masked")
    """
    got = ran(script, gpus=2, parts=2)
    assert got.printed == ["intel:0 intel:0.0 intel:0.1 intel:1", "intel:0 intel:0.0"]
    every = got.profiles["every"]
    of_part = ["device.clock", "XVE_IDLE", "GPU_MEMORY_BYTE_READ"]
    assert sampled(every) == {
        "intel:0": ["device.power"],
        "intel:0.0": of_part,
        "intel:0.1": of_part,
        "intel:1": ["device.power", "device.clock", "GPU_MEMORY_BYTE_READ", "EuIdle"],
    }
    read = [series(every, "GPU_MEMORY_BYTE_READ", f"intel:0.{part}")[1].mean() for part in (0, 1)]
    assert read == pytest.approx([192e9, 288e9], rel=1e-3)
    assert [series(every, "device.clock", f"intel:0.{part}")[1][0] for part in (0, 1)] == [1901e6, 1902e6]
    devices = [list(sampled(got.profiles[name])) for name in ("part", "second", "masked")]
    assert devices == [["intel:0", "intel:0.1"], ["intel:1"], ["intel:0.0"]]
    assert [profile.notes for profile in got.profiles.values()] == [[]] * 4


def test_the_command_line_takes_a_group(machine, tmp_path):
    (tmp_path / "work.py").write_text("import time; time.sleep(0.1)")
    options = ["--metrics", "RenderBasic", "--backends", "intel:0", "--save", "p.gpuprof"]
    command = [sys.executable, "-m", "gpuprof_nb", "run", *options, "work.py"]
    subprocess.run(command, cwd=tmp_path, env=machine(), check=True, capture_output=True)
    assert "PIXELS" in sampled(gp.load(tmp_path / "p.gpuprof"))["intel:0"]


def test_without_a_gpu_nothing_is_asked_and_the_default_group_says_why():
    script = """
        import sys, gpuprof_nb as gp
        print([name for name in sys.modules if ".intel." in name])
        from gpuprof_nb._backends.intel import libraries
        libraries._has_gpu = lambda: False
        with gp.Session(metrics="ComputeBasic") as session:
            pass
        print(session.profile.metrics["reason"].item(), "gpuprof_nb._backends.intel.inventory" in sys.modules)
    """
    assert python(script).splitlines() == [
        "['gpuprof_nb._backends.intel.metrics']",
        "This machine has no Intel GPU. False",
    ]


@pytest.mark.parametrize(
    ("vendor", "files", "said"),
    [
        ("0x1002", ["libze_loader.so.1", "libze_intel_gpu.so.1"], "no Intel GPU"),
        ("0x8086", ["libze_loader.so.1"], "Install libze-intel-gpu1"),
        ("0x8086", ["libze_intel_gpu.so.1"], "Install libze1"),
        ("0x8086", ["libze_loader.so.1", "libze_intel_gpu_legacy1.so.1"], "None"),
    ],
)
def test_absence_names_what_is_missing(monkeypatch, tmp_path, vendor, files, said):
    (tmp_path / "renderD128/device").mkdir(parents=True)
    (tmp_path / "renderD128/device/vendor").write_text(f"{vendor}\n")
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(libraries, "_RENDER_NODES", tmp_path)
    monkeypatch.setattr(libraries, "_FOLDERS", ())
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv("ZE_ENABLE_ALT_DRIVERS", raising=False)
    assert said in str(libraries.absence.__wrapped__())


def test_a_back_end_without_a_choice_of_device_says_so():
    with pytest.raises(ValueError, match="the host back end has no choice of device; write host"):
        gp.Session(backends="host:0")


def test_the_error_stays_short_among_thousands_of_names():
    known = [Metric(f"Counter{number}", "", "") for number in range(8000)]
    with pytest.raises(ValueError, match=r"closest: Counter7999.*and 7,940 more$") as raised:
        select_metrics("Countr7999", known, groups={f"Group{number}": [] for number in range(1000)})
    assert len(str(raised.value)) < 2000
