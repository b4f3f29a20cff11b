"""`gpuprof check`, with an OpenCL device whose UUID the stand-in claims."""

from tests.backends.nvidia.test_check import starting

# The stand-in cannot see OpenCL's work, so it is told.
TELL = """
    from gpuprof_nb._backends.intel import workload
    def keep_busy(*arguments, really=workload._keep_busy):
        set_activity(90, 5)
        really(*arguments)
        set_activity(5, 2)
    workload._keep_busy = keep_busy
"""
CHECK = """
    from gpuprof_nb._backends.intel import workload
    from gpuprof_nb._frontends.cli import main
    workload._ITEMS, workload._BUFFER_BYTES, workload._BUSY_S = 2**14, 2**20, 0.2
    try:
        main(["check", "--backends", "intel"])
    except SystemExit as ending:
        print("status", ending.code)
"""


def lines_of(got):
    return [" ".join(line.split()) for line in got.printed]


def test_counters_that_follow_the_work_pass_and_a_gpu_without_opencl_is_only_read(ran, opencl_device):
    label, uuid = opencl_device
    lines = lines_of(ran(TELL + CHECK, uuid=uuid, gpus=2, integrated=1))
    assert lines[-1] == "No comparison failed."
    for once in (
        *("intel · intel:0", "pass XVE_ACTIVE, in time with the work", f"uses OpenCL {label}"),
        *("intel · intel:1", "read EuActive 5% to 5%, every 100 µs", "uses OpenCL no device has this UUID"),
        "absent device.memory: An integrated GPU",
    ):
        assert len(starting(lines, once)) == 1, once
    assert len(starting(lines, "pass records lost")) == len(starting(lines, "read device.power")) == 2


def test_counters_that_do_not_follow_the_work_fail(ran, opencl_device):
    lines = lines_of(ran(CHECK, uuid=opencl_device[1], drop=10, drop_at=6000))
    assert lines[-2:] == ["3 comparisons failed.", "status 1"]
    for failed in ("XVE_ACTIVE, in time with the work 5% to 5%", "device.memory, rise", "records lost"):
        assert len(starting(lines, f"FAIL {failed}")) == 1
