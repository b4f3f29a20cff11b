"""The C collector: the sanitisers, and the lines that it reads without the GIL."""

import json
import platform

import pytest

from gpuprof_nb._backends.demangling import demangled
from gpuprof_nb._formats.paths import shared_file
from gpuprof_nb._native.sources import FLAGS, c_files
from tests.backends.nvidia.building import CXX, STAND_INS, require_tools, run
from tests.importers.written_traces import cells

C_FILES = [file for file in c_files() if file.parent.name not in ("opencl", "hip")]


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
        from gpuprof_nb._capture.callsite import is_users
        def user_place(frame):
            while not is_users(frame.f_code.co_filename, frame.f_globals is globals()):
                frame = frame.f_back
            return frame.f_code.co_filename, frame.f_lineno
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
    expected = [(shared_file(file), line) for file, line in json.loads(ran.printed.splitlines()[-1])]
    expected[-2] = expected[-2][0], 3  # `%%time` counts from its body
    assert cells(ran.profile.commands, "file", "line") == expected
    assert [line for _, line in expected[-7:]] == [1, 2, 3, 4, 5, 3, 2]
    stacks, innermost = ran.profile.stacks, ran.profile.commands["stack"]
    assert innermost.notna().all() and {"numbers", "task", "Made.__init__"} <= set(stacks["function"])


@pytest.mark.parametrize(
    ("name", "shown"),
    [(b"_Z5saxpyPfi", "saxpy(float*, int)"), (b"f", "f"), (b"_Zbroken", "_Zbroken"), (b"\xff", "\ufffd")],
)
def test_only_cxx_names_are_demangled(name, shown):
    require_tools()
    assert demangled(name) == shown
