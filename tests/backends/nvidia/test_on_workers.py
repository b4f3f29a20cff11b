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
