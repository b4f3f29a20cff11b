import gzip

from tests.importers.written_databases import STARTED_NS
from tests.importers.written_traces import cells, load, refusal
from tests.importers.written_xplanes import event, jax_run, plane, write_space


def of_kind(profile, kind):
    return cells(profile.spans[profile.spans["kind"] == kind], "name", "start_ns", "end_ns")


def test_a_jax_run(tmp_path):
    profile = load(jax_run(tmp_path / "no ending"))
    assert cells(profile.commands, "name", "kind", "enqueued_ns", "start_ns", "end_ns", "bytes") == [
        ("Memcpy HtoD (Pinned -> Device)", "copy", 1000, 1100, 1200, 4096),
        ("Memset", "fill", 2000, 2100, 2150, 64),
        ("gemm", "kernel", 2200, 2500, 5000, None),
        ("fusion", "kernel", 2400, 5000, 7000, None),
    ]
    assert set(cells(profile.commands, "device", "queue", "thread")) == {("cuda:0", 13, 77)}
    assert cells(profile.commands, "global_size", "local_size")[2] == ((20480, 2, 1), (128, 1, 1))
    assert list(profile.regions["name"]) == ["train", "load batch", "PjitFunction(step)"]
    assert cells(profile.waits, "start_ns", "end_ns") == [(3100, 7100)]
    assert cells(profile.dependencies, "id", "after") == [(4, 3)]
    assert set(profile.samples.query("metric == 'device.memory'")["value"]) == {512}
    assert profile._recording.device_names == {"cuda:0": "NVIDIA H100"}
    assert profile._recording.about["origin_ns"] == STARTED_NS + 1000


def test_xla_s_operations_get_the_time_of_their_kernels(tmp_path):
    profile = load(jax_run(tmp_path / "a"))
    assert of_kind(profile, "step") == [("train", 0, 8000)]
    times = cells(profile.by_operator(), "operator", "calls", "device_ns")
    assert times == [("dot.1", 1, 2550), ("fusion.2", 1, 2000)]


def test_an_operation_that_launches_the_same_kernel_again_has_run_again(tmp_path):
    calls = [event("add", at, at + 10, correlation_id=at, hlo_op="add.1") for at in (0, 100)]
    profile = load(write_space(tmp_path / "a", plane("/host:CPU", [(1, "python", 0, calls)])))
    assert of_kind(profile, "operator") == [("add.1", 0, 10), ("add.1", 100, 110)]


def test_operations_on_the_cpu_and_tensorflow_s_steps(tmp_path):
    main = [event("FunctionRun", 100, 200, group_id=0), event("dot", 1000, 1100, hlo_op="dot")]
    pool = [event("Executor", 300, 600, group_id=0), event("model/dense/MatMul:MatMul", 400, 500)]
    host = plane("/host:CPU", [(1, "python3", 0, main), (2, "tf_Compute/2", 0, pool)])
    device = plane("/device:GPU:0", [(9, "Steps", 0, [event("0", 450, 900, group_id=0)])])
    profile = load(write_space(tmp_path / "a", host, device))
    assert of_kind(profile, "operator") == [("MatMul", 300, 400), ("dot", 900, 1000)]
    assert of_kind(profile, "step") == [("step", 0, 800)]
    assert list(profile.regions["name"]) == ["FunctionRun"]


def test_amd_s_kernels_and_calls(tmp_path):
    kernels = [event("fusion.kd", 500, 900, correlation_id=5, kernel_details=" grid:16,1,1 block:64,1,1")]
    calls = [event("hipModuleLaunchKernel", 100, 200, correlation_id=5)]
    device = plane("/device:GPU:3", [(17, "Stream #17(Kernel)", 0, kernels)], device_vendor="AMD")
    path = write_space(tmp_path / "a", device, plane("/host:CPU", [(583, "Host Threads/583", 0, calls)]))
    assert cells(load(path).commands, "name", "device", "enqueued_ns") == [("fusion", "hip:3", 0)]


def test_a_tpu_s_loop_is_not_counted_beside_its_body(tmp_path):
    operations = [
        event("while", 100, 900),
        event("add", 100, 400),
        event("mul", 400, 900),
        event("dot", 900, 950),
    ]
    path = write_space(tmp_path / "a", plane("/device:TPU:0", [(1, "XLA Ops", 0, operations)]))
    assert cells(load(path).commands, "name", "device") == [(name, "tpu:0") for name in ("add", "mul", "dot")]


def test_dropped_events_leave_idle_time_unknown(tmp_path):
    profile = load(jax_run(tmp_path / "a", warning="Detected GPU events dropped on node7"))
    assert profile.utilization()["idle_ns"].isna().all()
    assert "node7" not in str(profile)


def test_a_log_folder_loads_if_it_holds_one_run(tmp_path):
    runs = tmp_path / "logs" / "train" / "plugins" / "profile"
    jax_run(runs / "monday" / "a.xplane.pb")
    viewers = runs / "monday" / "a.trace.json.gz"
    viewers.write_bytes(
        gzip.compress(b'{"displayTimeUnit":"ns","metadata":{"highres-ticks":true},"traceEvents":[]}')
    )
    (tmp_path / "logs" / "train" / "events.out.tfevents.1").write_bytes(b"\x18\0\0\0")
    assert [len(load(folder).commands) for folder in (tmp_path, runs.parent, runs, runs / "monday")] == [
        4
    ] * 4
    assert "load the .xplane.pb file beside it" in refusal(viewers)
    jax_run(runs / "monday" / "b.xplane.pb", STARTED_NS + 5)
    assert len(load(tmp_path).by_worker()) == 2
    jax_run(runs / "tuesday" / "a.xplane.pb")
    assert "several runs" in refusal(tmp_path)


def test_a_file_that_is_cut_off_is_refused(tmp_path):
    path = jax_run(tmp_path / "a")
    path.write_bytes(path.read_bytes()[:300])
    assert "XPlane file is cut off or damaged" in refusal(path)
