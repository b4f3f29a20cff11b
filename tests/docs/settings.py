"""For each page, the cells that a reader would have run before its samples."""

START = "%load_ext gpuprof_nb\nimport time\nimport gpuprof_nb as gp"

OPENCL = """
import numpy as np
import pyopencl as cl
import pyopencl.array as cla

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
n = 1000
state = cla.zeros(queue, n, np.float32)
a, x, y = np.float32(2), state.data, cla.zeros_like(state).data
program = cl.Program(context, '''
    kernel void saxpy(float a, global float *x, global float *y) {
        y[get_global_id(0)] += a * x[get_global_id(0)];
    }
    kernel void blur(global float *x) { x[get_global_id(0)] /= 2; }
''').build()
saxpy, blur = program.saxpy, program.blur
size, kernel, load = (n,), blur, lambda path: x

def run_kernels(*_):
    blur(queue, (n,), None, x).wait()
    gp.progress("batches")
    return 0.5

train = warm_up = decode = run_kernels
"""
PROFILED = "with gp.Session() as session:\n    run_kernels()\nprofile = session.profile"

SERVING = """%%gpuprof -o profile
def load_batch():
    time.sleep(0.05)
for _ in range(3):
    load_batch()
    with gp.region("request"), gp.region("decode"):
        run_kernels()
"""

TORCH = """
import torch
from torch import nn

encoder = nn.Sequential()
encoder.add_module("layer", nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))))
model = nn.Sequential()
model.add_module("encoder", encoder)
optimizer, loss_fn = torch.optim.SGD(model.parameters()), nn.MSELoss()
loader = torch.utils.data.DataLoader([(torch.ones(8), torch.ones(8))] * 12)

def train():
    for x, y in loader:
        loss_fn(model(x), y).backward()
        optimizer.step()
"""

JAX = "import jax\nstep = jax.jit(lambda: jax.numpy.ones((50, 50)).sum())"

DASK = """
from distributed import Client
client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
fit, shards = time.sleep, [0.01, 0.02]
"""

COLLECTIVE = """
from tests.made_up import MS, MadeUp
made = MadeUp()
made.command("ncclDevKernel_AllReduce", 0, MS)
profile = made.profile(MS)
"""

TORCHRUN = """
import importlib.util, os, shutil, sys
shutil.copy(importlib.util.find_spec("tests.children.training").origin, "train.py")
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
os.environ.update(PET_RDZV_BACKEND="c10d", PET_RDZV_ENDPOINT="127.0.0.1:0", PET_LOCAL_ADDR="127.0.0.1")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
"""

BEFORE = {
    "api.md": [OPENCL],
    "benchmark.md": [OPENCL],
    "children.md": [TORCHRUN],
    "cluster.md": [DASK],
    "collectives.md": [COLLECTIVE],
    "files.md": [OPENCL, PROFILED],
    "formats.md": [OPENCL, PROFILED, "profile.save('run.gpuprof')"],
    "importing.md": [TORCH, JAX],
    "intel.md": ["run_kernels = lambda: time.sleep(0.2)"],
    "long-runs.md": [OPENCL],
    "opencl.md": [OPENCL],
    "progress.md": [OPENCL, PROFILED],
    "pytorch.md": [TORCH],
    "roofline.md": [OPENCL],
    "steps.md": [TORCH],
    "view.md": [OPENCL, PROFILED],
    "what-if.md": [OPENCL, SERVING],
}
