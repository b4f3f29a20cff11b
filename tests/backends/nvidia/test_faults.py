"""What can go wrong with CUDA tracing becomes a note, and the user's code goes on."""

import pytest

from tests.helpers import values

TEN_LAUNCHES = """
    cuda = Cuda()
    with gp.Session() as session:
        for _ in range(10):
            cuda.spin(1000)
        settle_in(session, "device.memory")
    """


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cuptiSubscribe": 39}, "another profiler has CUPTI"),
        ({"cuptiSubscribe": 35}, "NVreg_RestrictProfilingToAdminUsers"),
        ({"cuptiActivityEnable": "27@3"}, "does not support it (cuptiActivityEnable gave error 27)"),
        ({"cuptiSubscribe": 39, "named": 1}, "serves one at a time: Nsight Systems."),
        ({"version": 17}, "version is 17, which is older than CUDA 12"),
        ({"driver": 11080}, "older than CUDA 12"),
    ],
)
def test_a_refusal_is_one_note_and_telemetry_goes_on(profiled, settings, said):
    ran = profiled(TEN_LAUNCHES, **settings)
    assert sum(said in note for note in ran.profile.notes) == 1
    assert ran.profile.commands.empty
    assert len(values(ran.profile, "device.memory")) >= 2


def test_a_start_that_fails_half_way_lets_go_of_cupti(profiled):
    assert (
        profiled(f"{TEN_LAUNCHES}print(history())", cuptiActivityEnable="27@3").printed
        == "subscribe unsubscribe"
    )


def test_without_libcupti_the_note_names_the_wheel_that_the_driver_can_run(profiled):
    hide = (
        "import gpuprof_nb._backends.nvidia.libraries as found; found._cupti_files = lambda _: ['absent.so']"
    )
    assert profiled(f"\n    {hide}{TEN_LAUNCHES}", driver=12040).noted("`pip install nvidia-cuda-cupti-cu12`")


@pytest.mark.parametrize(
    ("settings", "kept", "timed", "said"),
    [
        ({"drop": "1@8"}, 7, 7, "were dropped"),
        ({"lose": "1@8"}, 7, 7, "no record of 3 kernels"),
        ({"untimed": "1@8"}, 10, 7, "have NA times"),
    ],
)
def test_missing_records_are_counted(profiled, settings, kept, timed, said):
    ran = profiled(TEN_LAUNCHES, **settings)
    commands = ran.profile.commands
    assert (len(commands), commands["duration_ns"].count(), ran.profile.dropped["commands"]) == (
        kept,
        timed,
        10 - kept,
    )
    assert ran.noted(said)


def test_a_fatal_error_inside_cupti_ends_tracing_only(profiled):
    ran = profiled(f"{TEN_LAUNCHES}print(history())", fatal="9@5")
    assert ran.noted("CUPTI failed and stopped tracing (error 9)")
    assert (ran.printed, len(ran.profile.commands) + ran.profile.dropped["commands"]) == ("subscribe", 4)


def test_a_lost_device_raises_its_own_error_and_keeps_the_profile(profiled):
    ran = profiled(
        """
        cuda = Cuda()
        try:
            with gp.Session():
                cuda.spin(1000)
                cuda.call("cuCtxSynchronize")
        except Exception as error:
            print(error)
        """,
        cuCtxSynchronize=719,
        untimed=1,
    )
    assert ran.printed == "cuCtxSynchronize gave CUDA error 719."
    assert ran.noted("failed with error 719")
    assert (ran.profile.commands["end_ns"].isna().tolist(), len(ran.profile.waits)) == ([True], 1)


def test_a_failed_launch_is_no_command_and_no_loss(profiled):
    ran = profiled(
        """
        import contextlib
        cuda = Cuda()
        with gp.Session(), contextlib.suppress(Exception):
            cuda.spin(1000), cuda.spin(1000)
        """,
        cuLaunchKernel="1@2",
    )
    assert (len(ran.profile.commands), ran.profile.dropped["commands"], ran.profile.notes) == (1, 0, [])


def test_a_kernel_that_never_ends_does_not_hold_an_interrupt_up(profiled):
    ran = profiled("""
        import contextlib
        cuda = Cuda()
        with gp.Session(), contextlib.suppress(KeyboardInterrupt), gp.Session() as inner:
            gp._session.IN_FLIGHT_TIMEOUT_S = 0.3
            cuda.spin(10**15)
            raise KeyboardInterrupt
        print(history(), inner.profile.dropped["commands"])
        """)
    assert ran.printed == "subscribe unsubscribe 1"  # finalising would wait for it
    assert ran.profile.commands["name"].tolist() == ["spin"]
    assert ran.noted("NA times")
    assert ran.noted("CUPTI stays attached")


def test_an_old_cupti_is_never_finalised(profiled):
    ran = profiled(f"{TEN_LAUNCHES}print(history())", version=22)
    assert (ran.printed, len(ran.profile.commands)) == ("subscribe unsubscribe", 10)
    assert ran.noted("cannot be detached")


def test_the_users_own_profiler_gets_cupti_and_earlier_work_is_kept(profiled, tmp_path):
    (tmp_path / "jax/_src").mkdir(parents=True)
    (tmp_path / "jax/__init__.py").write_text("from jax._src.profiler import start_trace")
    (tmp_path / "jax/_src/profiler.py").write_text(
        "from tests.backends.nvidia.running import history\ndef start_trace(): return history()"
    )
    ran = profiled("""
        cuda = Cuda()
        with gp.Session():
            import jax
            cuda.spin(50 * MS)
            print(jax.start_trace())
            cuda.spin(1000)
        print(history(), hasattr(jax.start_trace, "__wrapped__"))
        """)
    assert ran.printed.splitlines() == [ended := "subscribe unsubscribe", f"{ended} False"]
    assert ran.profile.commands["duration_ns"].tolist() == [50_000_000]
    assert ran.noted("stopped when jax.profiler started")


@pytest.mark.parametrize(("refusal", "backend"), [(0, "nvidia"), (39, "torch")])
def test_torch_profiler_is_driven_only_where_cupti_is_refused(profiled, refusal, backend):
    script = """
        from tests.frameworks import torch_stand_in
        cuda, torch = Cuda(), torch_stand_in.install("cuda")
        with gp.Session():
            torch.work("spin", 10), cuda.spin(1000)
        """
    commands = profiled(script, cuptiSubscribe=refusal).profile.commands
    assert commands[["backend", "device"]].to_numpy().tolist() == [[backend, "nvidia:0"]]
