"""Counters for each kernel: real OpenCL kernels on a device whose UUID the stand-in claims."""

from dataclasses import replace

import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb._analysis.kernel import Kernels
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.result.tables import kernel_details

SCRIPT = """
    import warnings
    warnings.simplefilter("ignore")
    compute, fetch = opencl_kernels({label!r}, "compute", "fetch")
    with recording("p", "hardware,device.busy", "opencl,intel"):
        for _ in range(3):
            for kernel, active, stall in ((compute, 90, 6), (fetch, 20, 70)):
                set_activity(active, stall)
                time.sleep(0.002)
                kernel()
                time.sleep(0.002)
                set_activity(0, 0)
                time.sleep(0.01)
"""


def test_each_kernel_has_its_own_active_stalled_and_idle_shares(ran, opencl_device, tmp_path):
    label, uuid = opencl_device
    profile = ran(SCRIPT.format(label=label), gpus=2, uuid=uuid).profiles["p"]
    table = profile.by_kernel("XVE_*,Eu*")
    assert set(table["device"]) == {"intel:0"}
    assert table.pivot(index="name", columns="metric", values="mean").round(1).to_dict("index") == {
        "compute": {"XVE_ACTIVE": 90, "XVE_STALL": 6, "XVE_IDLE": 4},
        "fetch": {"XVE_ACTIVE": 20, "XVE_STALL": 70, "XVE_IDLE": 10},
    }
    assert ((table["share"] > 0.8) & (table["samples"] > 10) & table["reason"].isna()).all()

    rows = {
        label: mean for label, mean, _ in kernel_details(Kernels(profile._recording), "fetch")["counters"]
    }
    assert (rows["XVE_ACTIVE"], rows["XVE_STALL"], rows["XVE_IDLE"]) == ("20%", "70%", "10%")
    assert {track.device for track in Explorer(profile._recording, label).tracks} == {
        "user",
        label,
        "intel:0",
    }
    scene = Explorer(profile._recording).overview
    shown = [track for track, is_shown in zip(scene.tracks, scene.shown(), strict=True) if is_shown]
    assert [track.device for track in shown if track.device.startswith("intel")] == ["intel:0"] * 7

    profile.export(tmp_path / "kernels.csv", "by_kernel")
    assert len(pd.read_csv(tmp_path / "kernels.csv")) == 2 * 41
    for damaged in (7, {label: "intel:0"}, {label: [None]}):
        other = gp.Profile(replace(profile._recording, about={"counter_devices": damaged}))
        assert other.by_kernel("XVE_*").empty


@pytest.mark.parametrize(
    ("claim", "devices"), [("uuid", ["intel:0.0", "intel:0.1"]), ("part_uuid", ["intel:0.1"])]
)
def test_a_kernel_gets_the_counters_of_the_sub_devices_that_it_can_run_on(ran, opencl_device, claim, devices):
    label, uuid = opencl_device
    profile = ran(SCRIPT.format(label=label), parts=2, **{claim: uuid}).profiles["p"]
    assert list(profile.by_kernel("XVE_STALL").query("name == 'fetch'")["device"]) == devices
    labels = [
        row[0]
        for row in kernel_details(Kernels(profile._recording), "fetch")["counters"]
        if "STALL" in row[0]
    ]
    assert labels == (["XVE_STALL"] if len(devices) == 1 else [f"XVE_STALL {device}" for device in devices])
