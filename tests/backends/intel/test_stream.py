"""The metric stream, through the real loader and the sampler process."""

from pathlib import Path

import numpy as np
import pytest

from tests.backends.intel.scripts import MS, clock_errors_ns, described, missing_reports, sampled, series

ONE_STREAM = [
    "zeContextCreate",
    "zetContextActivateMetricGroups ComputeBasic",
    "zetMetricStreamerOpen 0.-1 100000",
    "zetMetricStreamerClose",
    "zetContextActivateMetricGroups none",
    "zeContextDestroy",
]
NOTHING_LOST = {"samples": 0, "commands": 0, "waits": 0}


def test_a_group_is_sampled_whole_from_the_start_to_the_stop_twice(ran):
    got = ran("""
        for name in ("first", "second"):
            with recording(name):
                time.sleep(0.2)
                gp.progress("last act")
        print(has_loaded("libze_loader"), has_loaded("libze_loader", sampler_pid()))
    """)
    assert got.printed == ["False True"]
    assert got.calls == ["zeInit", "zetMetricGroupGet", *ONE_STREAM, *ONE_STREAM]
    for profile in got.profiles.values():
        assert (profile.notes, profile.dropped, missing_reports(profile)) == ([], NOTHING_LOST, 0)
        names = sampled(profile)["intel:0"]
        assert (len(names), names[:3]) == (40, ["XVE_ACTIVE", "XVE_STALL", "XVE_IDLE"])
        times, _ = series(profile, "XVE_ACTIVE")
        # The driver holds each report back for 5 ms, so only a final drain gets this far.
        assert 0 <= times[0] < 0.4 * MS
        assert times[-1] > profile.marks["time_ns"].iloc[0] - 0.2 * MS
        expected = {
            "XVE_ACTIVE": ("%", 5),
            "XVE_IDLE": ("%", 93),
            "GpuTime": ("ns", 100_000),
            "GpuCoreClocks": ("1/s", 1.92e9),
            "AvgGpuCoreFrequencyMHz": ("Hz", 1.92e9),
            "GPU_MEMORY_BYTE_READ": ("B/s", 96e9),
            "GPU_MEMORY_BYTE_WRITE_RATE": ("B/s", 12.5e9),
            "OddlyTyped": ("", 1),
        }
        for name, (unit, value) in expected.items():
            row = described(profile, name)
            assert (row.unit, row.resolution_ns) == (unit, 100_000)
            np.testing.assert_allclose(series(profile, name)[1], np.full(len(times), value), rtol=1e-3)
        assert list(profile.timeseries("ComputeBasic")) == list(profile.timeseries("hardware")) == names
        assert list(profile.timeseries("xve_*")) == names[:3]


@pytest.mark.parametrize(
    "timer",
    [{"stamp_ratio": 1, "drift_ppm": 150}, {"stamp_ratio": 2, "drift_ppm": -150}, {"wide_stamps": 1}],
    ids=str,
)
def test_times_stay_on_the_hosts_clock_across_a_wrap(ran, timer):
    got = ran("record('p', 1.5, metrics='HostTime')", wrap_ms=1400, **timer)
    profile = got.profiles["p"]
    assert "zetMetricStreamerClose after a wrap" in got.calls
    assert (profile.dropped, missing_reports(profile)) == (NOTHING_LOST, 0)
    assert np.diff(series(profile, "HostTime")[0]).min() > 0
    # One pair of clocks for the whole run would be out by 200 µs, and the middle of the call by as much.
    assert np.median(np.abs(clock_errors_ns(profile)[-2000:])) < 50_000


def test_a_host_time_of_another_clock_is_not_believed(ran):
    profile = ran("record('p', metrics='HostTime')", foreign_host_time=1).profiles["p"]
    assert np.median(np.abs(clock_errors_ns(profile))) < MS


def test_a_host_time_that_was_read_late_moves_no_report(ran):
    profile = ran("record('p', 0.5, metrics='HostTime')", late_host_time=1).profiles["p"]
    assert np.percentile(np.abs(clock_errors_ns(profile)), 70) < 50_000


def test_reports_that_are_not_on_the_devices_timer_are_not_shown(ran):
    got = ran("record('p')", stamp_error_ms=40_000)
    assert sampled(got.profiles["p"]) == {}
    assert got.noted("p", "XVE_ACTIVE and 39 more counters stopped early (the reports' times are not on")
    assert got.calls[-3:] == ONE_STREAM[-3:]


def test_the_period_and_the_buffer_are_those_that_the_driver_grants(ran):
    profile = ran("record('p')", rounds_period=1, most_buffered=9000).profiles["p"]
    assert described(profile, "XVE_ACTIVE").resolution_ns == 53_248
    assert np.median(np.diff(series(profile, "XVE_ACTIVE")[0])) == pytest.approx(53_333, abs=2)
    assert profile.dropped == NOTHING_LOST
    np.testing.assert_allclose(series(profile, "GpuCoreClocks")[1], 1.92e9, rtol=1e-4)  # a tick is 1e-3


@pytest.mark.parametrize("percent", [25, 95])
def test_reports_of_context_switches_join_the_timers_by_their_length(ran, percent):
    profile = ran("record('p')", switches=1, switch_percent=percent).profiles["p"]
    times, active = series(profile, "XVE_ACTIVE")
    assert np.percentile(np.diff(times), (1, 99)) == pytest.approx(100_000, abs=2)
    for name, value in {"XVE_ACTIVE": 5, "GpuTime": 100_000, "GpuCoreClocks": 1.92e9}.items():
        np.testing.assert_allclose(series(profile, name)[1], np.full(len(active), value), rtol=1e-3)


def test_fragments_are_a_rate_and_the_uncertainty_takes_no_place_in_the_view(ran):
    profile = ran("record('p', metrics='RenderBasic')", oddities=1).profiles["p"]
    assert sampled(profile)["intel:0"][-1] == "ResultUncertainty"
    assert described(profile, "PixelsRendered").unit == "1/s"
    assert series(profile, "PixelsRendered")[1] == pytest.approx(38.4e6, rel=1e-4)


def test_dropped_reports_are_counted_and_sampling_goes_on(ran):
    script = """
        with recording("p", metrics="HostTime,XVE_ACTIVE") as session:
            settle_in(session, "HostTime", 12_000)
    """
    got = ran(script, drop=250, drop_at=10_000)
    profile = got.profiles["p"]
    # The report that spans the gap is dropped too.
    assert (missing_reports(profile), profile.dropped["samples"]) == (251, 2 * 251)
    assert got.noted("p", "overflowed")


def test_an_overflow_while_the_sampler_is_held_up_is_counted(ran):
    script = """
        import signal
        with recording("p", metrics="HostTime") as session:
            settle_in(session, "HostTime")
            os.kill(sampler_pid(), signal.SIGSTOP)
            time.sleep(0.7)
            os.kill(sampler_pid(), signal.SIGCONT)
    """
    profile = ran(script, most_buffered=2048).profiles["p"]
    assert profile.dropped["samples"] == missing_reports(profile) > 2000


def test_a_warning_that_leaves_no_gap_still_counts(ran):
    script = """
        with recording("p", metrics="HostTime") as session:
            settle_in(session, "HostTime", 5000)
    """
    assert ran(script, false_alarm=1).profiles["p"].dropped["samples"] == 1


@pytest.mark.parametrize("fault", ["lost_at", "silent_at"])
def test_when_reports_end_early_the_rest_is_counted(ran, fault):
    script = """
        with recording("p", metrics="HostTime") as session:
            settle_in(session, "HostTime", 10)
            time.sleep(1)
    """
    got = ran(script, **{fault: 5000})
    profile = got.profiles["p"]
    times, _ = series(profile, "HostTime")
    assert profile.dropped["samples"] >= (1000 * MS - times[-1]) // 100_000 > 0
    assert got.noted("p", "ZE_RESULT_ERROR_DEVICE_LOST") == (fault == "lost_at")
    assert got.calls[-3:] == ONE_STREAM[-3:]


def test_nested_profiles_share_one_streamer(ran):
    got = ran("""
        with recording("outer"):
            time.sleep(0.1)
            record("inner", metrics="HostTime,XVE_IDLE")
            record("other", metrics="RenderBasic")
            time.sleep(0.1)
    """)
    outer, inner, other = (got.profiles[name] for name in ("outer", "inner", "other"))
    assert got.calls[2:] == ONE_STREAM
    assert sampled(inner) == {"intel:0": ["XVE_IDLE", "HostTime"]}
    assert [(one.dropped, missing_reports(one)) for one in (outer, inner)] == [(NOTHING_LOST, 0)] * 2
    times, truth = series(inner, "HostTime")
    assert (times[0] >= 0, len(times) > 1990, set(truth) < set(series(outer, "HostTime")[1])) == (True,) * 3
    assert (sampled(other), got.noted("other", "a running profile samples another group")) == ({}, True)


def test_a_longer_interval_gives_means_of_the_reports(ran):
    got = ran("""
        with recording("fine", metrics="HostTime"):
            record("coarse", 0.3, metrics="HostTime", interval="100ms")
    """)
    (times, means), (_, fine) = (series(got.profiles[name], "HostTime") for name in ("coarse", "fine"))
    assert described(got.profiles["coarse"], "HostTime").resolution_ns == MS
    assert (len(times) >= 300, np.median(np.diff(times))) == (True, pytest.approx(MS, abs=2))
    # Each is the mean of the ten reports that end with it.
    assert np.median(clock_errors_ns(got.profiles["coarse"])) == pytest.approx(450_000, abs=40_000)
    assert fine[0] < means[0] < means[-1] < fine[-1]


def test_a_stream_stops_before_it_fills_the_memory(ran, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "from gpuprof_nb._sampler import blocks\nblocks.MOST_SAMPLES = 50_000"
    )
    script = """
        with recording("p") as session:
            eventually(lambda: session.profile.notes)
            time.sleep(0.1)
    """
    got = ran(script, env={"PYTHONPATH": f"{tmp_path / 'site'}:{Path(__file__).parents[3]}"})
    assert got.noted("p", "at 50,000 samples, to spare your memory; name fewer metrics")
    assert got.profiles["p"].dropped["samples"] >= 40 * 1000
