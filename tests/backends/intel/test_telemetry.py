"""Sysman, by both ways of starting it."""

import pytest

from gpuprof_nb._backends.intel.abi import Result
from tests.backends.intel.scripts import described, sampled, series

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


def test_a_driver_that_does_not_name_its_power_domains_still_gives_power(ran):
    profile = ran("record('p', 0.5, metrics='device.power')", no_power_domains=1).profiles["p"]
    assert set(series(profile, "device.power")[1]) == {150}


def test_energy_in_whole_joules_is_read_seldom_enough_to_be_right(ran):
    script = """
        with recording("p", metrics="device.power") as session:
            settle_in(session, "device.power")
    """
    profile = ran(script, whole_joules=1).profiles["p"]
    assert described(profile, "device.power").resolution_ns == 10**9
    assert series(profile, "device.power")[1] == pytest.approx(15, abs=1.5)  # not 10 or 20


def test_a_zes_init_without_uuids_gives_way_to_the_older_start(ran):
    got = ran("record('p', metrics='device.clock')", zes_init=True, no_sysman_uuid=1)
    assert ("zesInit" in got.calls, set(series(got.profiles["p"], "device.clock")[1])) == (False, {1.9e9})


def test_a_loader_too_old_for_the_gpus_sysman_is_named(ran):
    profile = ran("record('p', metrics='device.clock')", no_legacy_sysman=1).profiles["p"]
    assert "install a newer Level Zero loader" in described(profile, "device.clock").reason


def test_a_gpu_that_another_process_polls_is_not_opened(ran):
    done = ran("""
        from gpuprof_nb._backends.intel import planning, sources
        from gpuprof_nb._backends.protocols import Identity, Wanted
        settings = planning.sampler_settings(["device.power"], None)
        for left_out in ([], ["intel:0"]):
            found = sources.open_sources(Wanted(0, ["device.power"], settings, left_out=left_out))
            print(sorted({one.device for one in found if not isinstance(one, Identity)}))
        """)
    assert [line for line in done.printed if "chatter" not in line] == ["['intel:0']", "[]"]
