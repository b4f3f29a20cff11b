"""The host's counters on other systems, as far as hiding what they lack can show."""

import os

import pytest

from tests.helpers import python

# It runs in the sampler too. The standard library and psutil come first, since they must see the real system.
DISGUISE = """
import asyncio, ctypes, os, select, signal, socket, subprocess, sys, tempfile, time, uuid, psutil
if "-c" in sys.orig_argv and "--gpuprof-helper" not in sys.argv:
    import pandas
from collections import namedtuple
import multiprocessing  # the standard library cannot be fooled
Memory = namedtuple("Memory", ["rss", {faults!r}])
real = psutil.Process.memory_info
psutil.Process.memory_info = lambda self: Memory(real(self).rss, int(1000 * time.monotonic()))
if {faults!r} == "vms":  # as in psutil 8
    psutil.Process.page_faults = lambda self: (int(1000 * time.monotonic()), 0)
elif hasattr(psutil.Process, "page_faults"):
    del psutil.Process.page_faults
sys.platform = {platform!r}
for name in {modules!r}:
    sys.modules[name] = None
for name in {functions!r}:
    module, _, function = name.partition(".")
    delattr(sys.modules[module], function)
"""
SYSTEMS = {
    "darwin": {"faults": "pfaults", "modules": [], "functions": ["os.pidfd_open", "os.sched_getaffinity"]},
    "win32": {
        "faults": "num_page_faults",
        "modules": ["resource", "fcntl", "termios", "pwd", "grp"],
        "functions": [
            *(
                f"os.{name}"
                for name in ("fork", "register_at_fork", "pread", "posix_spawn", "killpg", "setsid")
            ),
            *("time.clock_gettime_ns", "select.poll", "select.PIPE_BUF", "signal.pthread_sigmask"),
            "signal.SIGCHLD",
        ],
    },
}
SCRIPT = """
    import subprocess, sys, time, psutil, gpuprof_nb as gp
    import gpuprof_nb._backends.amd.sources
    child = "import sys; block = b'x' * 200_000_000; print(flush=True); sys.stdin.read()"
    with gp.Session(backends="host") as session:
        def means():
            assert not session.profile.notes, session.profile.notes
            time.sleep(0.02)
            return session.profile.samples.groupby("metric", observed=True)["value"]
        while len(means()) < 3:
            pass
        alone = means().last()["host.memory"] / psutil.Process().memory_info().rss
        with subprocess.Popen([sys.executable, "-c", child], stdin=-1, stdout=-1) as process:
            process.stdout.readline()
            while means().last()["host.memory"] < psutil.Process().memory_info().rss + 190e6:
                pass
    print(sys.platform, abs(alone - 1) < 0.1, 900 < means().min()["host.page_faults"] < 1100)
"""


@pytest.mark.parametrize(
    ("platform", "psutil"), [("darwin", {}), ("win32", {}), ("darwin", {"faults": "vms"})]
)
def test_the_package_imports_and_samples_the_host(tmp_path, platform, psutil):
    (tmp_path / "sitecustomize.py").write_text(
        DISGUISE.format(platform=platform, **SYSTEMS[platform] | psutil)
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert python(SCRIPT, env=environment) == f"{platform} True True"
