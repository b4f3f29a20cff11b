"""Finding a runtime, and attaching to pyopencl. Each needs a fresh process."""

import os
import platform

import pytest

from gpuprof_nb._backends.opencl import runtime
from tests.helpers import python

LIST_DEVICES = "import gpuprof_nb as gp; print(*gp.devices().query('backend == \"opencl\"').iloc[0])"


@pytest.fixture
def bare(tmp_path):
    """The environment of a machine with no OpenCL platform."""
    return {
        **{k: v for k, v in os.environ.items() if k != "OCL_ICD_FILENAMES"},
        "OCL_ICD_VENDORS": str(tmp_path),
    }


@pytest.mark.skipif(
    runtime.cpu_runtime() is None and platform.machine() == "x86_64", reason="needs the cpu extra"
)
def test_the_cpu_runtime_is_registered_where_there_is_no_other(bare):
    expected = "Intel(R) OpenCL" if runtime.cpu_runtime() else "apt-get install pocl-opencl-icd"
    assert expected in python(LIST_DEVICES, env=bare)


@pytest.mark.skipif(runtime.cpu_runtime() is None, reason="needs the cpu extra")
@pytest.mark.parametrize("has_looked", [False, True])
def test_load_ext_after_pyopencl_gives_a_device_or_says_what_to_do(bare, has_looked, tmp_path):
    script = f"""
        import contextlib, sys, pyopencl as cl
        from IPython.core.interactiveshell import InteractiveShell
        with contextlib.suppress(cl.Error):
            {has_looked} and cl.get_platforms()
        with contextlib.redirect_stderr(sys.stdout):
            InteractiveShell.instance().run_line_magic("load_ext", "gpuprof_nb")
        with contextlib.suppress(cl.Error):
            print(cl.get_platforms()[0].name)
    """
    printed = python(script, env=bare | {"IPYTHONDIR": str(tmp_path / "ipython")})
    assert "Restart the kernel, and run `%load_ext" in printed if has_looked else printed == "Intel(R) OpenCL"


def test_another_platform_is_left_as_the_default(bare, tmp_path):
    (tmp_path / "vendor.icd").write_text("libvendor.so")
    script = "import gpuprof_nb, os; print(os.getenv('OCL_ICD_FILENAMES'), os.getenv('OCL_ICD_VENDORS'))"
    assert python(script, env=bare) == f"None {tmp_path}"
    assert "False No OpenCL device was found." in python(LIST_DEVICES, env=bare)


@pytest.mark.parametrize(
    ("machine", "command"),
    [
        ("aarch64", "sudo apt-get install pocl-opencl-icd"),
        ("x86_64", "pip install intel-opencl-rt intel-cmplr-lib-rt"),
    ],
)
def test_the_cure_is_one_command_for_this_machine(monkeypatch, machine, command):
    monkeypatch.setattr(runtime, "cpu_runtime", lambda: None)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(runtime.sys, "platform", "linux")
    assert runtime.cure().endswith(command)


def test_pyopencl_is_traced_when_first_imported_inside_the_session(any_opencl):
    script = """
        import sys, gpuprof_nb as gp
        finders = list(sys.meta_path)
        with gp.Session():
            pass
        assert "pyopencl" not in sys.modules and sys.meta_path == finders
        with gp.Session() as session:
            import pyopencl as cl
            from pyopencl import enqueue_map_buffer
            context = cl.create_some_context(False)
            enqueue_map_buffer(cl.CommandQueue(context), cl.Buffer(context, 1, 64), 1, 0, (16,), "f4")
        print(*session.profile.commands[["name", "bytes", "line"]].iloc[0])
    """
    assert python(script) == "map 64 11"


def test_a_broken_pyopencl_is_a_note_and_the_users_import_succeeds(tmp_path):
    (tmp_path / "pyopencl.py").write_text("VERSION = 'ancient'")
    script = """
        import gpuprof_nb as gp
        from gpuprof_nb._backends.opencl import tracer
        tracer.WRAPS_PYOPENCL = True
        with gp.Session() as session:
            import pyopencl
        print(pyopencl.VERSION, session.profile.notes)
    """
    assert python(script, cwd=tmp_path).startswith('ancient ["pyopencl could not be traced: KeyError')
