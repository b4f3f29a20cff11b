"""Sysman, by both ways of starting it."""

import pytest

from gpuprof_nb._backends.intel.abi import Result
from tests.intel.scripts import described, sampled, series

SCRIPT = """
    with recording("p", metrics=None) as session:
        settle_in(session, "device.power", 6)
    print(has_loaded("numpy", sampler_pid()), has_loaded("libze_loader"))
"""


@pytest.mark.parametrize("zes_init", [False, True])
def test_each_gpu_gives_its_own_readings_without_numpy_or_metric_groups(ran, tmp_path, zes_init):
    got = ran(SCRIPT, zes_init=zes_init, gpus=2)
    assert got.printed == ["False False"]
    assert ("zesInit" in got.calls, "zetMetricGroupGet" in (tmp_path / "log").read_text()) == (
        zes_init,
        False,
    )
    for device, step in (("intel:0", 0), ("intel:1", 10)):
        readings = {
            name: set(series(got.profiles["p"], name, device)[1])
            for name in sampled(got.profiles["p"])[device]
        }
        assert readings == {
            "device.memory": {5e9 + step},
            "device.power": {150 + step},
            "device.temperature": {60 + step},
            "device.clock": {1e6 * (1900 + step)},
        }


def test_a_driver_without_zes_init_under_a_loader_that_has_it(ran, machine):
    settings = machine(zes_init=True)["STAND_IN"].replace("no_zes_init=0", "no_zes_init=1")
    got = ran(SCRIPT, env={"STAND_IN": settings}, zes_init=True)
    assert ("zesInit" in got.calls, len(sampled(got.profiles["p"])["intel:0"])) == (False, 4)


def test_what_the_driver_does_not_know_is_missing_with_a_reason(ran):
    denied = Result.ERROR_INSUFFICIENT_PERMISSIONS.value
    faults = {"zesPowerGetEnergyCounter": denied, "zesTemperatureGetState": denied}
    profile = ran(SCRIPT, hidden_memory=1, unknown_clock=1, energy_wraps=1, **faults).profiles["p"]
    assert (sampled(profile), profile.notes) == ({"intel:0": ["device.power"]}, [])
    assert set(series(profile, "device.power")[1]) == {120}  # the package's, and none across the wrap
    for name, said in {"memory": "CAP_PERFMON", "clock": "does not know", "temperature": "Only root"}.items():
        assert said in described(profile, f"device.{name}").reason


def test_an_integrated_gpu_has_no_memory_and_may_have_no_thermometer(ran):
    unsupported = Result.ERROR_UNSUPPORTED_FEATURE.value
    profile = ran(SCRIPT, integrated=1, zesDeviceEnumTemperatureSensors=unsupported).profiles["p"]
    assert "host's memory" in described(profile, "device.memory").reason
    assert "no such sensor" in described(profile, "device.temperature").reason
