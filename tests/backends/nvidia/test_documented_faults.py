"""What NVIDIA's headers and release notes say that CUPTI does, and a simple tracer would get wrong."""

import pytest

from tests.importers.written_traces import cells

MS = 1_000_000
CUDA_12_3, CUDA_13_0, CUDA_13_1 = 21, 130_001, 130_100
LEAVE_A_CLOCK = "ctypes.CDLL(cupti_candidates()[0]).stand_in_leave_a_clock()"
KERNELS = """
    from gpuprof_nb._backends.nvidia.libraries import cupti_candidates
    cuda = Cuda()
    {}
    with gp.Session(metrics="none") as session:
        for _ in range(5):
            cuda.spin(MS)
            cuda.call("cuCtxSynchronize")
            session.profile
    print(history())
    """


def assert_in_order(profile):
    commands, waits = profile.commands, profile.waits
    assert commands["duration_ns"].tolist() == [MS] * 5
    assert (commands["enqueued_ns"] <= commands["start_ns"]).all()
    assert (commands["end_ns"] <= waits["end_ns"] + MS).all()


@pytest.mark.parametrize("version", [CUDA_13_0, CUDA_12_3], ids=["reported", "inferred"])
def test_a_launch_into_a_full_queue_is_a_wait_for_earlier_work(profiled, version):
    script = """
        cuda = Cuda()
        with gp.Session(metrics="none"):
            for _ in range(600):
                cuda.spin(2 * MS)
            cuda.call("cuCtxSynchronize")
        """
    ran = profiled(script, depth=300, version=version)
    profile = ran.profile
    stalls = profile.waits.query(f"line == {ran.line('cuda.spin')}").merge(profile.dependencies)
    awaited = profile.commands.set_index("id").loc[stalls["after"]]
    assert (stalls["end_ns"] - stalls["start_ns"]).sum() > 400 * MS
    assert (awaited["end_ns"].to_numpy() > stalls["start_ns"]).all()
    assert (awaited["end_ns"].to_numpy() <= stalls["end_ns"] + MS).all()
    assert profile.what_if("spin", 0.9)["gain"].item() > 0.7  # as host work, the launches would allow 0.5


def test_loading_a_kernel_at_its_first_launch_is_compilation(profiled):
    ran = profiled(KERNELS.format(""), lazy=20_000)
    [(line, compile_ns)] = cells(ran.profile.by_line().query("compile_ns > 0"), "line", "compile_ns")
    assert (line, compile_ns >= 20 * MS) == (ran.line("cuda.spin"), True)


@pytest.mark.parametrize("wsl", [0, 1])
def test_cuptis_own_clock_is_left_alone_since_a_callback_would_lose_times(profiled, wsl):
    ran = profiled(KERNELS.format(""), version=CUDA_13_0, wsl=wsl)
    assert_in_order(ran.profile)
    assert ran.printed == "subscribe unsubscribe finalize-in-exit"


def test_a_clock_that_another_profiler_left_is_replaced_and_cupti_stays(profiled):
    ran = profiled(KERNELS.format(LEAVE_A_CLOCK), version=CUDA_13_1)
    assert_in_order(ran.profile)
    assert (ran.printed, ran.noted("another profiler has used it")) == ("subscribe clock unsubscribe", True)


def test_a_clock_that_shows_only_in_the_records_costs_only_the_first(profiled):
    ran = profiled(KERNELS.format(LEAVE_A_CLOCK), version=CUDA_13_1, hides_clock=1)
    assert ran.profile.commands["duration_ns"].fillna(0).tolist() == [0, *[MS] * 4]
    assert ran.noted("a clock of its own")


def test_times_that_cupti_zeroes_after_another_profiler_get_the_real_reason(profiled):
    assert profiled(KERNELS.format(LEAVE_A_CLOCK), version=CUDA_13_0).noted("Before CUDA 13.1")


def test_work_never_starts_before_its_call_and_the_shift_is_reported(profiled):
    profile = profiled(KERNELS.format(""), early=20_000).profile
    assert_in_order(profile)
    assert 10 * MS < profile.stats["clock_uncertainty_ns"]["nvidia:0"] < 21 * MS


GRAPHS = """
    cuda = Cuda()
    stream, graphs = cuda.make("cuStreamCreate", 0), []
    for lengths in (1, 2, 3), (4, 5):
        cuda.call("cuStreamBeginCapture_v2", stream, 0)
        [cuda.spin(1000 * length, stream) for length in lengths]
        cuda.call("cuStreamEndCapture", stream, byref(graph := ctypes.c_void_p()))
        graphs.append(cuda.make("cuGraphInstantiateWithFlags", graph, 0))
    for _ in range(2):
        with gp.Session(metrics="none") as session:
            for step in range(100):
                cuda.call("cuGraphLaunch", graphs[0], stream)  # a
                cuda.call("cuGraphLaunch", graphs[0], stream)  # b
                cuda.call("cuGraphLaunch", graphs[1], stream)  # c
                if step % 30 == 0:
                    session.profile
    print(history())
    """


@pytest.mark.parametrize("settings", [{}, {"late": 1}, {"version": 130_101}])
def test_a_graphs_nodes_keep_their_launch_in_a_second_profile(profiled, settings):
    ran = profiled(GRAPHS, **settings)
    step = [
        (1000 * n, ran.line(f"# {line}"))
        for line, own in zip("abc", ((1, 2, 3), (1, 2, 3), (4, 5)), strict=True)
        for n in own
    ]
    assert cells(ran.profile.commands, "duration_ns", "line") == step * 100
    assert ran.printed == "subscribe unsubscribe subscribe unsubscribe"  # finalising could crash
    [note] = ran.profile.notes
    assert "once CUDA graphs have been used" in note


def test_nodes_whose_launch_is_in_doubt_get_no_line_and_the_others_do(profiled):
    ran = profiled(GRAPHS, skip="1@451")
    commands = ran.profile.commands
    assert (len(commands), ran.noted("CUDA 13.1 Update 1 fixes that")) == (799, True)
    assert commands.query("duration_ns >= 4000")["line"].tolist() == [ran.line("# c")] * 200
    firsts = commands.query("duration_ns == 1000").sort_values("start_ns")["line"].fillna(0).tolist()
    right = [ran.line("# a"), ran.line("# b")] * 100
    del right[100]
    assert all(found in (0, line) for found, line in zip(firsts, right, strict=True))
    assert (firsts[0], firsts[-1]) == (right[0], 0)


def test_a_node_that_is_missing_from_the_first_launch_is_noted(profiled):
    assert profiled(GRAPHS, skip="1@301").noted("may have the line of an earlier launch")


def test_a_setting_keeps_cupti_attached(profiled):
    ran = profiled(KERNELS.format(""), env={"GPUPROF_KEEP_CUPTI": "1"})
    assert (ran.printed, ran.noted("GPUPROF_KEEP_CUPTI is set")) == ("subscribe unsubscribe", True)


def test_a_newer_cupti_is_tried(profiled):
    ran = profiled(KERNELS.format(""), version=140_000)
    assert_in_order(ran.profile)
    assert ran.noted("CUPTI 140000 is newer")


def test_a_newer_cupti_whose_fields_have_moved_crashes_nothing_and_claims_no_idle_time(profiled):
    ran = profiled(KERNELS.format(""), version=130_600, moved=1)
    assert (len(ran.profile.commands), ran.profile.dropped["commands"], ran.noted("made no sense")) == (
        0,
        5,
        True,
    )
    assert ran.profile.findings().empty


@pytest.mark.parametrize(
    ("state", "printed"),
    [
        ({"use_device": "cuda", "entered": True, "kineto_results": None}, ""),
        ({"use_device": "cuda", "entered": True, "kineto_results": []}, "subscribe clock unsubscribe"),
        (
            {"use_device": None, "entered": True, "kineto_results": None},
            "subscribe unsubscribe finalize-in-exit",
        ),
    ],
    ids=["running", "finished", "of the CPU"],
)
def test_a_torch_profiler_from_before_the_profile_keeps_its_trace(profiled, state, printed):
    module = "sys.modules['torch.autograd.profiler'] = module = type(sys)('profiler')"
    other = f"{module}; module.profile = type('profile', (), {{}}); other = module.profile()"
    other += f"; vars(other).update({state})"
    ran = profiled(KERNELS.format(other), version=CUDA_13_1)
    assert (ran.printed, ran.noted("torch.profiler is running")) == (printed, not printed)


def test_one_long_kernel_holds_back_only_its_own_buffer(profiled):
    ran = profiled("""
        from tests.helpers import eventually
        cuda = Cuda()
        slow, quick = (cuda.make("cuStreamCreate", 0) for _ in range(2))
        def others():
            cuda.call("cuCtxSetCurrent", cuda.context)
            for _ in range(50):
                cuda.spin(1000, quick)
                cuda.call("cuStreamSynchronize", quick)
        with gp.Session(metrics="none") as session:
            cuda.spin(3600_000 * MS, slow)
            (thread := threading.Thread(target=others)).start()
            thread.join()
            eventually(lambda: len(session.profile.commands) == 50)
            print(len(session.profile.waits) >= 49, len(session.profile.dependencies))
            ctypes.CDLL("libcupti.so.13", os.RTLD_NOLOAD).stand_in_end_all_work()
        """)
    profile = ran.profile
    assert (ran.printed, len(profile.commands), len(profile.waits)) == ("True 0", 51, 50)
    assert profile.commands["line"].tolist() == [ran.line("3600_000"), *[ran.line("spin(1000")] * 50]
    quick, waits = profile.commands["id"][1:].tolist(), profile.waits["id"].tolist()
    assert cells(profile.dependencies, "id", "after") == list(zip(waits, quick, strict=True))
    assert sorted([*quick, *waits]) == [own for pair in zip(quick, waits, strict=True) for own in pair]


@pytest.mark.parametrize("first", ["", LEAVE_A_CLOCK], ids=["pthread's ids", "the system's ids"])
def test_cuptis_own_time_is_not_the_users(profiled, first):
    script = f"""
        from gpuprof_nb._backends.nvidia.libraries import cupti_candidates
        cuda = Cuda()
        {first}
        with gp.Session(metrics="none"):
            cuda.spin(MS)
            cuda.call("stand_in_lose_time", 2 << 16, 300_000)
            cuda.spin(MS)
            (other := threading.Thread(target=cuda.call, args=("stand_in_lose_time", 1 << 16, 1000))).start()
            other.join()
        """
    profile = profiled(script, version=CUDA_13_1).profile
    [(start_ns, end_ns)] = cells(profile._recording.overheads, "start_ns", "end_ns")
    assert profile.stats["overhead_ns"] == end_ns - start_ns >= 300 * MS
    unknown_ns = profile.breakdown().query("kind == 'unknown'")["time_ns"].sum()
    assert unknown_ns >= end_ns - start_ns - 2 * MS
    others_ns = profile.stats["duration_ns"] - (end_ns - start_ns) + 2 * MS
    assert (profile.findings()["at_stake_ns"] <= others_ns).all()


def test_a_launch_that_is_slow_for_no_known_reason_is_kept_with_its_call(profiled):
    ran = profiled(KERNELS.format(""), slow=20_000)
    slow = ran.profile._recording.slow_launches
    assert cells(slow, "id", "call") == [(own, "cuLaunchKernel") for own in ran.profile.commands["id"]]
    assert (slow["returned_ns"] - ran.profile.commands["enqueued_ns"] >= 20 * MS).all()
