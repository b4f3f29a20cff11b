"""Children behave as unprofiled, and those that do no device work leave the profile as it was."""

import ast
import os
import shutil
import site
import stat
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.amd.hip.runtime import PACKAGES
from gpuprof_nb._backends.nvidia.tracer import _FRAMEWORKS
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.subprocesses import MARK
from gpuprof_nb._processes.children.folder import FOLLOWED, RECORDING, Outbox
from gpuprof_nb._session.children import environment, hook
from tests import helpers
from tests.children.work import IMPORT, ROOT, assert_whole, launch, launched, python
from tests.helpers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and signals")
DESCRIBE = """
import os, signal, sys
print(sys.argv, sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None), "numpy" in sys.modules)
print(signal.getsignal(15), signal.pthread_sigmask(0, []), os.listdir("/dev/fd"))
try:
    os.wait()
except ChildProcessError:
    sys.exit(9)
"""
CLASS_AS_LOADER = """
import importlib.machinery, sys
class Finder:
    find_spec = lambda name, *_: importlib.machinery.ModuleSpec(name, Finder) if name == "jax" else None
    create_module = lambda spec: None
    exec_module = lambda module: setattr(module, "x", 1)
"""


def session():
    return gp.Session(backends="opencl")


def outcome(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr


def test_the_hook_agrees_with_what_it_cannot_import():
    assert {*_FRAMEWORKS, *(f"{package}.hip" for package in PACKAGES)} <= hook.LIBRARIES
    assert (hook._HELPER, hook.FOLLOWED, hook.RECORDING) == (MARK, FOLLOWED, RECORDING)


@pytest.mark.parametrize("flag", ["-B", "-I", "-E"])
@pytest.mark.parametrize("customized", [None, "print('mine')", "import absent", "1 +"])
def test_a_child_sees_what_it_would_unprofiled(flag, customized, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if customized:
        (tmp_path / "sitecustomize.py").write_text(customized)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    plain = outcome(flag, "-c", DESCRIBE, "one")
    with session() as running:
        assert outcome(flag, "-c", DESCRIBE, "one") == plain
    assert plain[0] == 9
    assert_whole(running.profile)


def test_so_does_one_that_is_recorded(tmp_path, any_opencl):
    for neighbour in ("queue", "fractions"):
        (tmp_path / f"{neighbour}.py").write_text("print('imported', __name__)")
    (script := tmp_path / "job.py").write_text(f"{IMPORT}launch()\nimport queue, fractions\n{DESCRIBE}")
    plain = outcome(script)
    with session() as running:
        assert outcome(script) == plain
    assert launched(running.profile) == {"job.py": 5}


@pytest.mark.parametrize(
    "code",
    [
        "import threading as t; launch(); say(t.active_count(), [one.name for one in t.enumerate()])",
        "import random; random.seed(1); launch(); say(random.random())",
    ],
    ids=["threads", "random numbers"],
)
def test_a_recorded_child_prints_the_same(code, any_opencl):
    plain = outcome(*python(code)[1:])
    with session() as running:
        assert outcome(*python(code)[1:]) == plain
    assert (plain[0], list(launched(running.profile))) == (0, ["0"])


@pytest.mark.parametrize("code", ["import cupy", "sys.meta_path.insert(1, Finder); import jax; print(jax.x)"])
def test_a_librarys_import_goes_as_ever(code, tmp_path):
    (tmp_path / "cupy.py").write_text("raise RuntimeError('no driver')")
    (script := tmp_path / "job.py").write_text(f"{CLASS_AS_LOADER}{code}")
    plain = outcome(script)
    with session():
        assert outcome(script) == plain
    assert plain[1] == "1\n" or plain[2].endswith("no driver\n")


def test_a_child_with_green_threads_is_left_alone(any_opencl):
    code = "import _thread as t; t.start_new_thread = lambda *_: None; launch(); say('psutil' in sys.modules)"
    with session():
        assert outcome(*python(code)[1:])[:2] == (0, "False\n")


def test_a_child_that_sees_other_process_ids_leaves_the_folder_alone(tmp_path):
    (folder := tmp_path / f"gpuprof-children-{'0' * 8}-999999999-x").mkdir()
    with pytest.raises(UnavailableError, match="another machine"):
        Outbox(folder).is_closed()
    assert folder.exists()


def test_children_without_device_work_leave_a_profile_of_one_process(any_opencl):
    launch(1)
    with session() as running:
        launch(2)
        subprocess.run("ls >/dev/null", shell=True, check=True)
        subprocess.run(python("burn(0.3); assert 'numpy' not in sys.modules"), check=True)
        subprocess.run(python("import pyopencl, gpuprof_nb; gpuprof_nb.progress('x'); burn(0.3)"), check=True)
    profile = running.profile
    assert (len(profile.commands), "worker" in profile.commands, len(profile.by_worker())) == (2, False, 0)
    assert_whole(profile)


@pytest.mark.parametrize("before", [None, "", "a::b"])
def test_the_environment_is_as_before(before, monkeypatch):
    monkeypatch.setattr(environment, "PATH", "PYTHONPATH")
    monkeypatch.setenv("PYTHONPATH", before or "")
    if before is None:
        monkeypatch.delenv("PYTHONPATH")
    variables = dict(os.environ)
    with session(), session():
        assert "" not in os.environ[environment.PATH].split(":") or before
    assert dict(os.environ) == variables


def test_a_cell_may_change_pythonpath(monkeypatch):
    monkeypatch.setattr(environment, "PATH", "PYTHONPATH")
    monkeypatch.setenv("PYTHONPATH", "a")
    with session():
        os.environ["PYTHONPATH"] += ":b"
    assert os.environ["PYTHONPATH"] == "a:b"
    with session():
        os.environ["PYTHONPATH"] = "c"
    assert os.environ["PYTHONPATH"] == "c"


def test_the_folder_is_private_and_is_removed():
    with session():
        folder = Path(os.environ[hook.VARIABLE])
        subprocess.run(python("pass"), check=True)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not list(folder.parent.glob(f"{folder.name}*"))


@pytest.mark.parametrize("by", ["the sampler's supervisor", "a child", "the next profile"])
def test_the_folder_is_removed_after_a_crash(by, start, tmp_path, any_opencl):
    backends = "host" if "sampler" in by else "opencl"
    begin = f"import gpuprof_nb, subprocess; gpuprof_nb.Session(backends={backends!r}).start()\n"
    child = "subprocess.Popen(python('launch(); say(); sys.stdin.read()'))" if by == "a child" else "say()"
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    parent = start(f"{begin}{child}; time.sleep(100)", env=variables)
    parent.stdout.readline()
    assert list(tmp_path.glob("gpuprof-children-*"))
    parent.kill()
    parent.wait()
    if by == "the next profile":
        helpers.python("import gpuprof_nb as gp; gp.Session(backends='opencl').start().stop()", env=variables)
    eventually(lambda: not list(tmp_path.glob("gpuprof-children-*")))


@pytest.mark.parametrize("is_installed", [True, False])
def test_from_an_installation_and_from_a_bare_clone(is_installed, tmp_path, any_opencl):
    """In an environment of its own, which has this one's packages, and our `.pth` file or not."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(tmp_path)}))
    (packages / "all.pth").write_text("\n".join([str(ROOT), *site.getsitepackages()]))
    if is_installed:
        shutil.copy(ROOT / "gpuprof_nb.pth", packages)
    script = f"""{IMPORT}
import gpuprof_nb as gp, subprocess
def path(*flags):
    return subprocess.check_output(python("say(sys.path, os.environ.get('PYTHONPATH'))", *flags))
plain = path(), path("-S")
with gp.Session(backends="opencl") as session:
    subprocess.run(python("launch()"), env=os.environ | {{"PYTHONPATH": "."}} if {is_installed} else None)
    say((path(), path("-S")) == plain)
say(launched(session.profile))
"""
    printed = subprocess.check_output([tmp_path / "bin/python", "-c", script], text=True)
    assert printed.splitlines() == [str(is_installed), "{'0': 5}"]


def test_an_old_python_can_read_what_it_finds_at_its_start():
    ast.parse(environment.BOOT.read_text(), feature_version=(3, 4))
    code = f"import sys; sys.version_info = (3, 8); sys.path.insert(0, {str(environment.BOOT.parent)!r})\n"
    code += "try:\n import sitecustomize\nexcept ImportError:\n print('gpuprof' in str([*sys.modules]))"
    assert outcome("-I", "-S", "-c", code) == (0, "False\n", "")
