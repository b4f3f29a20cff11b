"""On a real AMD GPU, with ROCm and the `amd` extra. None of this has run on hardware."""

from importlib.util import find_spec

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.amd.cards import all_cards
from gpuprof_nb._backends.amd.workload import Hip, checked
from tests.backends.nvidia.test_check import check
from tests.helpers import python, values

pytestmark = pytest.mark.gpu
ROUNDS = 2_000_000


@pytest.fixture
def gpu():
    if not all_cards():
        pytest.skip("needs an AMD GPU")
    pytest.importorskip("hip")
    made = Hip()
    made.churn(0)
    yield made
    made.close()


def test_check_passes(gpu):
    status, lines = check("--backends", "amd")
    assert (status, any(line.startswith("pass kernel time") for line in lines)) == (0, True), "\n".join(lines)


def test_kernels_lie_between_their_launch_and_their_wait_on_a_card_with_telemetry(gpu):
    stream = checked(gpu.hip.hipStreamCreate())
    with gp.Session(backends="amd") as session:
        for _ in range(50):
            gpu.churn(ROUNDS, stream)
            checked(gpu.hip.hipStreamSynchronize(stream))
    profile = session.profile
    commands, waits = profile.commands, profile.waits
    assert commands["name"].tolist() == ["churn"] * 50
    assert 0 <= (waits["end_ns"] - commands["end_ns"]).median() < 200_000
    assert commands["device"].iloc[0] in set(profile.samples.query("metric == 'device.memory'")["device"])
    assert values(profile, "device.busy").median() > 90


def test_results_are_those_of_an_unprofiled_run(gpu):
    def run():
        hip, result = gpu.hip, np.empty(64, np.uint32)
        checked(hip.hipMemset(gpu.out, 1, result.nbytes))
        for _ in range(1000):
            gpu.churn(3)
        checked(hip.hipMemcpy(result, gpu.out, result.nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToHost))
        return result.tolist(), hip.hipGetLastError()

    with gp.Session(backends="amd"):
        profiled = run()
    assert profiled == run()


def test_a_capture_survives_the_polling_of_earlier_work(gpu):
    hip = gpu.hip
    stream = checked(hip.hipStreamCreate())
    with gp.Session(backends="amd") as session:
        gpu.churn(20 * ROUNDS, stream)
        checked(hip.hipStreamBeginCapture(stream, hip.hipStreamCaptureMode.hipStreamCaptureModeGlobal))
        gpu.churn(ROUNDS, stream)
        assert len(session.profile.commands) == 1
        graph = checked(hip.hipGraphInstantiateWithFlags(checked(hip.hipStreamEndCapture(stream)), 0))
        checked(hip.hipGraphLaunch(graph, stream))
        checked(hip.hipStreamDestroy(stream))
    long, graph_ns = session.profile.commands["duration_ns"]
    assert graph_ns == pytest.approx(long / 20, rel=0.5)


def test_pytorchs_kernels_get_the_label_of_their_card(gpu):
    if find_spec("torch") is None:
        pytest.skip("needs PyTorch for ROCm")
    printed = python("""
        import gpuprof_nb as gp, torch
        ones = torch.ones(2**20, device="cuda")
        with gp.Session() as session:
            for _ in range(20):
                ones.add_(1)
        kernels = session.profile.commands.query("kind == 'kernel'")
        print(len(kernels), *{device[:4] for device in kernels["device"]})
        """)
    assert printed == "20 amd:"
