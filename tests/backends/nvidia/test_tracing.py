"""CUDA work, through the unchanged back end and stand-ins for NVIDIA's libraries."""

import pytest

from tests.importers.written_traces import cells

MS = 1_000_000


def follows(profile):
    """Each dependency, as the lines of its two ends."""
    lines = dict([*cells(profile.commands, "id", "line"), *cells(profile.waits, "id", "line")])
    return sorted((lines[own], lines[after]) for own, after in cells(profile.dependencies, "id", "after"))


@pytest.mark.parametrize("late", [0, 1], ids=["records made at the launch", "records made at the end"])
def test_every_kind_of_work_has_its_name_size_line_and_time(profiled, late):
    ran = profiled(
        """
        cuda = Cuda()
        cuda.kernel = cuda.make("cuModuleGetFunction", None, b"_ZN2at6native4axpyIfEEvPT_i")
        host, arguments = ctypes.create_string_buffer(8), (ctypes.c_void_p * 1)()
        arguments[0] = ctypes.addressof(duration := ctypes.c_uint64(3 * MS))
        with gp.Session():
            cuda.make("cuModuleLoadData", b"")
            cuda.call("cuMemcpyHtoD_v2", 1, host, c_size_t(4000))
            cuda.call("cuLaunchKernel", cuda.kernel, 4, 3, 2, 64, 2, 1, 0, None, arguments, None)
            cuda.call("cuMemsetD8_v2", 1, 0, c_size_t(5_000_000_000))
            cuda.call("cuMemcpyDtoD_v2", 1, 2, c_size_t(600))
            cuda.call("cuMemcpyPeer", 1, None, 2, None, c_size_t(700))
            cuda.call("cuMemcpyDtoD_v2", 1, 2, c_size_t(0))
            cuda.call("cuMemcpyDtoH_v2", host, 1, c_size_t(800))
        print(threading.get_ident())
        """,
        late=late,
    )
    profile, first = ran.profile, ran.line("cuMemcpyHtoD")
    assert cells(profile.commands, "name", "kind", "bytes", "global_size", "local_size", "line") == [
        ("copy to device (pageable)", "copy", 4000, None, None, first),
        ("void at::native::axpy<float>(float*, int)", "kernel", None, (256, 6, 2), (64, 2, 1), first + 1),
        ("fill", "fill", 5_000_000_000, None, None, first + 2),
        ("copy on device", "copy", 600, None, None, first + 3),
        ("copy between devices", "copy", 700, None, None, first + 4),
        ("copy to host (pageable)", "copy", 800, None, None, first + 6),
    ]
    commands = profile.commands
    assert set(cells(commands, "backend", "device", "queue", "thread")) == {
        ("nvidia", "nvidia:0", 7, int(ran.printed))
    }
    assert commands["duration_ns"][1] == 3 * MS
    assert (commands["enqueued_ns"] < commands["start_ns"]).all()
    assert commands["end_ns"].iloc[-1] < profile.waits["end_ns"].iloc[-1]
    assert follows(profile) == [(first, first), (first + 6, first + 6)]
    assert profile.by_line().query("compile_ns > 0")["line"].tolist() == [first - 1]
    assert (profile.notes, set(profile.dropped.values())) == ([], {0})


def test_waits_and_streams_follow_what_they_asked_for(profiled):
    ran = profiled("""
        cuda = Cuda()
        one, two = (cuda.make("cuStreamCreate", 0) for _ in range(2))
        event, pinned = cuda.make("cuEventCreate", 0), cuda.make("cuMemAllocHost_v2", 8)
        with gp.Session():
            cuda.spin(MS, one)  # a
            cuda.spin(MS, one)  # b
            cuda.call("cuEventRecord", event, one)
            cuda.spin(MS, one)  # c
            cuda.call("cuStreamWaitEvent", two, event, 0)
            cuda.spin(MS, two)  # d
            cuda.call("cuMemcpyDtoHAsync_v2", pinned, 1, c_size_t(8), two)  # e
            cuda.call("cuEventSynchronize", event)
            cuda.call("cuStreamSynchronize", one)
            cuda.call("cuCtxSynchronize")
            cuda.call("cuMemFree_v2", 1)  # nothing runs
            cuda.spin(300 * MS)  # f
            cuda.call("cuMemFree_v2", 2)
        """)
    at = ran.line
    assert follows(ran.profile) == [
        (at("# d"), at("# b")),
        (at("cuEventSynchronize"), at("# b")),
        (at("cuStreamSynchronize"), at("# c")),
        (at("cuCtxSynchronize"), at("# c")),
        (at("cuCtxSynchronize"), at("# e")),
        (at('"cuMemFree_v2", 2'), at("# f")),
    ]
    assert len(ran.profile.waits) == 4


def test_a_graphs_nodes_belong_to_its_launch_and_its_capture_is_no_work(profiled):
    ran = profiled("""
        cuda = Cuda()
        stream, graph = cuda.make("cuStreamCreate", 0), ctypes.c_void_p()
        with gp.Session():
            cuda.call("cuStreamBeginCapture_v2", stream, 0)
            for length in (1, 2, 3):
                cuda.spin(length * MS, stream)
            cuda.call("cuStreamEndCapture", stream, byref(graph))
            runnable = cuda.make("cuGraphInstantiateWithFlags", graph, 0)
            for _ in range(100):
                cuda.call("cuGraphLaunch", runnable, stream)
            cuda.call("cuStreamSynchronize", stream)
        """)
    commands = ran.profile.commands
    assert (
        cells(commands, "duration_ns", "line")
        == [(n * MS, ran.line("cuGraphLaunch")) for n in (1, 2, 3)] * 100
    )
    assert commands["enqueued_ns"].nunique() == 100
    assert cells(ran.profile.dependencies, "id", "after") == [(300, 299)]
    assert (len(ran.profile.notes), ran.noted("stays attached"), ran.profile.dropped["commands"]) == (
        1,
        True,
        0,
    )


def test_commands_and_waits_show_while_the_cell_runs(profiled):
    ran = profiled("""
        from tests.helpers import eventually
        cuda = Cuda()
        with gp.Session() as session:
            for _ in range(300):
                cuda.spin(1000)
            def wait():
                cuda.call("cuCtxSetCurrent", cuda.context)
                cuda.spin(2000 * MS)
                cuda.call("cuCtxSynchronize")
            waiter = threading.Thread(target=wait)
            waiter.start()
            open_waits = lambda: [u.site.line for u in session._running._snapshot().unfinished if u.site.line]
            print(eventually(open_waits), len(session.profile.commands) > 0)
            waiter.join()
        """)
    assert ran.printed == f"[{ran.line('cuCtxSynchronize')}] True"
    assert len(ran.profile.commands) == 301


def test_findings_and_what_if_work_as_for_any_device(profiled):
    ran = profiled("""
        cuda = Cuda()
        with gp.Session():
            for step in range(10):
                with gp.region("step"):
                    cuda.spin(20 * MS)
                    cuda.call("cuCtxSynchronize")
                    time.sleep(0.02)
        """)
    profile = ran.profile
    assert profile.commands["region"].tolist() == list(range(10))
    [gain] = profile.what_if("spin", 0.5)["gain"]
    assert gain == pytest.approx(100 * MS / profile.stats["duration_ns"], rel=0.01)
    assert ran.line("time.sleep(0.02)") in profile.findings()["line"].tolist()


def test_uploads_of_pageable_memory_count_as_transfers(profiled):
    ran = profiled("""
        cuda = Cuda()
        with gp.Session():
            cuda.call("cuMemcpyHtoD_v2", 1, ctypes.create_string_buffer(1), c_size_t(5_000_000_000))
            cuda.spin(MS)
        """)
    assert ("transfer-bound", ran.line("cuMemcpyHtoD")) in cells(ran.profile.findings(), "kind", "line")


def test_a_librarys_own_thread_borrows_the_line_and_region_and_says_so(profiled):
    ran = profiled("""
        cuda = Cuda()
        with gp.Session() as session, gp.region("backward"):
            cuda.spin(1000)  # first
            cuda.call("cuCtxSynchronize")  # lends
            session.profile
            cuda.call("stand_in_launch_from_a_thread", cuda.kernel, ctypes.c_uint64(1000))
        """)
    commands = ran.profile.commands
    assert cells(commands, "line", "region") == [(ran.line("# first"), 0), (ran.line("# lends"), 0)]
    assert commands["thread"].nunique() == 2
    assert ran.noted("inferred")


def test_many_threads_lose_nothing_and_keep_their_order(profiled):
    ran = profiled("""
        cuda = Cuda()
        def work():
            cuda.call("cuCtxSetCurrent", cuda.context)
            stream = cuda.make("cuStreamCreate", 0)
            for number in range(5000):
                cuda.spin(1 + number, stream)
                if number % 50 == 49:
                    cuda.call("cuStreamSynchronize", stream)
        with gp.Session():
            threads = [threading.Thread(target=work) for _ in range(4)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
        """)
    profile = ran.profile
    by_queue = profile.commands.groupby("queue")["duration_ns"]
    assert [own.tolist() for _, own in by_queue] == [list(range(1, 5001))] * 4
    awaited = profile.dependencies.merge(profile.commands, left_on="after", right_on="id")["duration_ns"]
    assert sorted(awaited) == sorted([*range(50, 5001, 50)] * 4)


def test_the_end_waits_for_work_in_flight_and_nested_sessions_get_their_own(profiled):
    ran = profiled("""
        cuda = Cuda()
        with gp.Session():
            cuda.spin(200 * MS)
            with gp.Session() as inner:
                cuda.spin(30 * MS)
                cuda.call("cuCtxSynchronize")
            cuda.spin(100 * MS)
        print(inner.profile.commands["duration_ns"].tolist(), len(inner.profile.dependencies), history())
        """)
    assert ran.printed == f"[{30 * MS}] 1 subscribe unsubscribe finalize-in-exit"
    assert ran.profile.commands["duration_ns"].tolist() == [200 * MS, 30 * MS, 100 * MS]


def test_fifty_profiles_in_a_row_lose_nothing_and_each_lets_go_of_cupti(profiled):
    ran = profiled("""
        cuda = Cuda()
        counts = set()
        for _ in range(50):
            with gp.Session(metrics="none") as session:
                for _ in range(100):
                    cuda.spin(100)
            counts.add(int(session.profile.commands["end_ns"].count()))
        print(counts, history() == " ".join(["subscribe unsubscribe finalize-in-exit"] * 50))
        """)
    assert ran.printed == "{100} True"


def test_tracing_begins_as_a_framework_is_imported_and_leaves_cuda_uninitialised(profiled, tmp_path):
    (tmp_path / "cupy.py").write_text("")
    ran = profiled(
        """
        from gpuprof_nb._backends.nvidia.libraries import loaded
        with gp.Session():
            print(loaded("libcupti.so.13"))
            import cupy
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            Cuda().spin(1000)
        """,
        boards=3,
    )
    assert ran.printed == "None"
    assert cells(ran.profile.commands, "device", "duration_ns") == [("nvidia:1", 1000)]
    assert ran.profile._recording.device_names == {"nvidia:1": "Stand-in 1 (cuda:0)"}


def test_an_unknown_library_is_traced_once_the_driver_is_seen_loaded(profiled):
    ran = profiled("""
        with gp.Session() as session:
            cuda = Cuda()
            session.profile
            cuda.spin(1000)
        """)
    assert (len(ran.profile.commands), ran.noted("first commands may be missing")) == (1, True)


def test_a_slow_start_is_not_taken_for_a_late_one(profiled):
    ran = profiled("""
        from gpuprof_nb._backends.nvidia import tracer
        tracer.all_gpus = lambda: time.sleep(0.5)
        cuda = Cuda()
        with gp.Session():
            cuda.spin(1000)
        """)
    assert (len(ran.profile.commands), ran.noted("first commands may be missing")) == (1, False)


def test_a_fork_from_before_cuda_was_initialised_takes_over_cupti(profiled):
    """As accelerate's notebook launcher does. A later fork cannot use CUDA, and leaves CUPTI alone."""
    ran = profiled("""
        import types, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        ctypes.CDLL("libcuda.so.1")
        sys.modules["cupy"] = types.ModuleType("cupy")
        with gp.Session():
            if not os.fork():
                Cuda().spin(1000)
                os._exit(0)
            os.wait()
            Cuda().spin(2000)
            if not os.fork():
                print(history().count("subscribe"), flush=True)
                os._exit(0)
            os.wait()
        """)
    assert ran.profile.commands[["worker", "duration_ns"]].to_numpy().tolist() == [
        ["0", 1000],
        ["notebook", 2000],
    ]
    assert (ran.printed, ran.profile.notes) == ("1", [])


def test_a_forked_child_does_not_disturb_the_parent(profiled):
    ran = profiled("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        cuda = Cuda()
        with gp.Session():
            cuda.spin(1000)
            if not (child := os.fork()):
                os._exit(0)
            print(os.waitpid(child, 0)[1])
            cuda.spin(2000)
        """)
    assert (ran.printed, ran.profile.commands["duration_ns"].tolist()) == ("0", [1000, 2000])


@pytest.mark.parametrize("refused", [0, 1])
def test_a_kernel_has_its_resources_and_occupancy(profiled, refused):
    script = """
        cuda, arguments = Cuda(), (ctypes.c_void_p * 1)()
        arguments[0] = ctypes.addressof(duration := ctypes.c_uint64(20 * MS))
        with gp.Session():
            cuda.call("cuLaunchKernel", cuda.kernel, 14, 1, 1, 256, 1, 1, 40_000, None, arguments, None)
            cuda.call("cuMemsetD8_v2", 1, 0, c_size_t(5))
        """
    gpu = {"capability": 86, "multiprocessors": 28, "cuDeviceGetAttribute": refused}
    profile = profiled(script, registers=64, **gpu).profile
    assert cells(profile.commands, "registers", "shared_bytes", "architecture", "multiprocessors") == [
        (64, 40_000, None, None) if refused else (64, 40_000, "sm_86", 28),
        (None, None, None, None),
    ]
    expected = (None, None, None) if refused else (1 / 3, "shared memory", 0.25)
    assert cells(profile.occupancy(), "occupancy", "limited_by", "waves") == [expected]
