"""A cluster whose workers all see the stand-in's GPU."""

from tests.importers.written_traces import cells


def test_a_pickled_tasks_kernels_have_their_line_and_the_gpu_is_read_once(profiled):
    ran = profiled(
        """
        from tests.processes.clusters import local_cluster, on
        def task():
            cuda, arguments = Cuda(), (ctypes.c_void_p * 1)(ctypes.addressof(length := ctypes.c_uint64(MS)))
            cuda.call("cuLaunchKernel", cuda.kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
            cuda.call("cuCtxSynchronize")
        if __name__ != "__main__":  # a worker, which imports this script
            gp.last = lambda: type("Unsaved", (), {"save": len})
        else:
            with local_cluster(2) as client:
                client.run(task)
                with gp.Session(cluster=client) as session:
                    client.gather([on(client, name, task) for name in "01"])
                    settle_in(session, "device.power", count=5)
    """,
        env={"DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False"},
    )  # Dask's own, which the stand-in lacks
    assert ran.profile.notes == []
    profile, line = ran.profile, ran.line("cuLaunchKernel")
    assert sorted(cells(profile.commands, "worker", "device", "line")) == [
        (name, "nvidia:0", line) for name in "01"
    ]
    assert set(profile.regions.set_index("id").loc[profile.commands["region"], "name"]) == {"task"}
    assert not profile.metrics.duplicated(["device", "metric"]).any()
    power = profile.samples.query("device == 'nvidia:0' and metric == 'device.power'")
    [resolution_ns] = profile.metrics.query("device == 'nvidia:0' and metric == 'device.power'")[
        "resolution_ns"
    ]
    assert 5 <= len(power) <= 2 + profile.stats["duration_ns"] / resolution_ns


def test_one_process_polls_a_gpu_and_another_takes_over_when_it_leaves(profiled):
    ran = profiled(
        """
        from tests.helpers import eventually
        from tests.processes.clusters import local_cluster
        def polls():
            from gpuprof_nb._session.pipeline import shared_pipeline
            for store in getattr(shared_pipeline().running, "_stores", {}).copy():
                return any(one.device == "nvidia:0" for one in store.snapshot().polled)
        def pollers():
            eventually(lambda: None not in client.run(polls).values(), 90)
            return [address for address, does in client.run(polls).items() if does]
        def readings():
            time.sleep(0.2)  # making a profile takes the CPU that the workers need
            return (session.profile.samples["metric"] == "device.clock").sum()
        if __name__ != "__main__":
            gp.last = lambda: type("Unsaved", (), {"save": len})
        else:
            with local_cluster(2) as client:
                with gp.Session(cluster=client, metrics="device.clock") as session:
                    print(len(pollers()), polls())
                os.environ["CUDA_VISIBLE_DEVICES"] = ""  # for the notebook alone
                with gp.Session(cluster=client, metrics="device.clock") as session:
                    eventually(readings, 90)
                    (first,) = pollers()
                    client.retire_workers([first], close_workers=True)
                    eventually(lambda: first not in client.cluster.scheduler.workers, 90)
                    eventually(pollers, 90)
                    so_far = readings()
                    eventually(lambda: readings() > so_far + 10, 90)
                    print(len(pollers()), first in pollers())
    """,
        env={"DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False", "DASK_LOGGING__DISTRIBUTED": "critical"},
    )
    assert ran.printed.splitlines() == ["0 True", "1 False"]
    assert not ran.profile.metrics.duplicated(["device", "metric"]).any()
