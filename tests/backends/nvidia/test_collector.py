"""The C collector: warnings, sanitisers, and the lines that it reads without the GIL."""

import json
import platform
import sysconfig

import pytest

from gpuprof_nb._backends.compiling import FLAGS
from gpuprof_nb._backends.demangling import demangled
from gpuprof_nb._backends.nvidia.collector.build import SOURCES, python_flags
from tests.backends.nvidia.building import CXX, STAND_INS, STRICT, require_tools, run
from tests.importers.written_traces import cells

C_FILES = sorted(SOURCES.glob("*.c"))


@pytest.mark.parametrize("with_python", [False, True])
def test_it_compiles_without_a_warning(tmp_path, with_python):
    require_tools()
    # Python's own headers are not held to our flags.
    own = [python_flags()[0], "-isystem", sysconfig.get_path("include")] if with_python else []
    run(
        "gcc", *FLAGS, *STRICT, "-Wconversion", "-Wshadow", *own, "-shared", "-o", tmp_path / "c.so", *C_FILES
    )
    assert (tmp_path / "c.so").exists()


@pytest.mark.parametrize("sanitisers", ["address,undefined", "thread"])
def test_racing_threads_account_for_every_record_under_the_sanitisers(tmp_path, sanitisers):
    require_tools()
    checked = [f"-fsanitize={sanitisers}", "-fno-sanitize-recover=all", "-g", "-O1"]
    run("gcc", *FLAGS, *checked, "-DMOST_FULL=8", "-DMOST_CALLS=16384", "-c", *C_FILES, cwd=tmp_path)
    sources = [STAND_INS / name for name in ("stress.cpp", "driver.cpp", "activity.cpp")]
    run(*CXX, *checked, "-o", tmp_path / "stress", *sources, *tmp_path.glob("*.o"))
    # Older sanitisers cannot cope with how widely newer kernels randomise addresses.
    printed = run("setarch", platform.machine(), "-R", tmp_path / "stress")
    rounds = [list(map(int, line.split())) for line in printed.splitlines()]
    for launched, kept, overwritten, called, logged, unlogged in rounds:
        assert (kept + overwritten, logged + unlogged) == (launched, called)
    assert (len(rounds), rounds[1][2] > 0, rounds[1][5] > 0) == (3, True, True)  # the stalled one overflows


def test_lines_are_those_that_python_would_give(profiled, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text("def call(function):\n    function(1000)")
    (tmp_path / "modèle_模型_🙂.py").write_text("def call(function):\n    function(1000)", "utf-8")
    ran = profiled(
        """
        import asyncio, importlib, json
        from IPython.core.interactiveshell import InteractiveShell
        from gpuprof_nb._capture.callsite import user_place
        sys.path.append(os.path.abspath("site-packages"))
        cuda, expected, shell = Cuda(), [], InteractiveShell.instance()
        generated = "def launch(ns): expected.append(user_place(sys._getframe())); cuda.spin(ns)"
        exec(compile(generated, "<generated>", "exec"))
        shell.push("launch")
        def numbers():
            yield launch(1000)
        async def task():
            await asyncio.sleep(0)
            launch(1000)
        exec(compile("class Made:\\n def __init__(self): launch(1000)", "<generated>", "exec"))
        with gp.Session():
            for _ in range(100):  # until Python 3.13 calls `__init__` through a hidden frame
                Made()
            importlib.import_module("library").call(launch)
            importlib.import_module("modèle_模型_🙂").call(launch)
            [*numbers()], asyncio.run(task())
            [launch(1000)
             for _ in range(2)]
            shell.run_cell("launch(1000)\\n" * 5)  # each statement's code is freed before the next is made
            shell.run_cell("%%time\\npass\\nlaunch(1000)")
            shell.run_cell("pass\\n%time launch(1000)")
        print(json.dumps(expected))
        """,
        env={"IPYTHONDIR": str(tmp_path / "ipython")},
    )
    expected = [tuple(place) for place in json.loads(ran.printed.splitlines()[-1])]
    assert cells(ran.profile.commands, "file", "line") == expected
    assert [line for _, line in expected[-7:]] == [1, 2, 3, 4, 5, 3, 2]


def test_without_pythons_headers_commands_have_no_lines_and_a_note(profiled):
    ran = profiled("""
        from gpuprof_nb._backends.nvidia.collector import build
        build.python_flags = list
        cuda = Cuda()
        with gp.Session():
            cuda.spin(1000)
        """)
    assert cells(ran.profile.commands, "name", "line") == [("spin", None)]
    assert ran.noted("python3-dev")


@pytest.mark.parametrize(
    ("name", "shown"),
    [(b"_Z5saxpyPfi", "saxpy(float*, int)"), (b"f", "f"), (b"_Zbroken", "_Zbroken"), (b"\xff", "\ufffd")],
)
def test_only_cxx_names_are_demangled(name, shown):
    require_tools()
    assert demangled(name) == shown
