"""The cell stays an ordinary cell. These run in a real kernel."""

import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

import gpuprof_nb as gp
from tests.kernel import running_kernel
from tests.lab import notebook_of

OPENCL = """import pyopencl as cl
context = cl.create_some_context(interactive=False)
queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
def fill():
    return cl.enqueue_fill_buffer(queue, buffer, b"x", 0, 64)"""
FILL = "cl.enqueue_fill_buffer(queue, buffer, b'x', 0, 64)"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with running_kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        kernel.run("import asyncio, threading, time")
        kernel.has_opencl = kernel.run(OPENCL).ok  # before the extension is loaded
        kernel.run("%load_ext gpuprof_nb\nimport gpuprof_nb as gp").raise_on_error()
        yield kernel


@pytest.fixture
def kernel(started):
    started.run("p = inner = ran = None")
    yield started
    assert started.value("[t.name for t in threading.enumerate() if t.name.startswith('gpuprof')]") == "[]"


@pytest.fixture
def opencl(kernel):
    if not kernel.has_opencl:
        pytest.skip("needs an OpenCL runtime")
    return kernel


def test_a_first_cell_starts_without_pandas_or_bokeh_and_nothing_is_imported_beside_it(tmp_path):
    cell = """%%gpuprof -o p
before = set(sys.modules)
with gp.region("all"):
    for step in range(100_000):  # enough for the store to pack a block
        gp.progress("steps")
    gp.counter("loss", 1)
time.sleep(0.5)
print(sorted({"pandas", "bokeh"} & before), sorted(set(sys.modules) - before))"""
    with running_kernel(tmp_path) as kernel:
        kernel.run("%load_ext gpuprof_nb\nimport sys, time, gpuprof_nb as gp").raise_on_error()
        reply = kernel.run(cell).raise_on_error()
        assert (reply.printed, len(results(reply))) == ("[] []\n", 1)
        assert len(reply.of_type("comm_msg")) > 2
        assert kernel.value("len(p.marks), [n for n in p.notes if 'view' in n]") == "(100000, [])"


def results(reply):
    return [shown for shown in reply.displays if "data-waiting" not in shown.get("text/html", "data-waiting")]


@pytest.mark.parametrize(
    "body",
    [
        "x = 6\nx * 7",
        "6 * 7;",
        "6 * 7;  # quiet",
        "await asyncio.sleep(0.01, 'woke')",
        "async with asyncio.timeout(9):\n    x = await asyncio.sleep(0, 3)\nx",
        "!echo from the shell",
        "listed = !echo a\nlisted",
        "%pwd",
        "pwd",
        "%%writefile note.txt\n%%gpuprof is text here",
        "%%capture\nprint('hidden')",
        "text = '''a\n  b\n\n%%gpuprof\n\\tc $x {y}'''\ntext",
        "    x = 1\n    x + 1",
        "\n\n'é→\u2028'",
        "from __future__ import annotations\ndef f(x: Unknown): pass\nf.__annotations__",
        "get_ipython().run_cell('print(1)')\nget_ipython().run_cell('')\nprint(2)",
        "# only a comment",
    ],
)
def test_a_cell_gives_what_it_gives_unprofiled(kernel, body):
    kernel.run(body)
    plain, profiled = kernel.run(body), kernel.run(f"%%gpuprof\n{body}")
    assert (profiled.ok, profiled.value, profiled.printed) == (plain.ok, plain.value, plain.printed)
    assert len(results(profiled)) == plain.ok


def test_the_last_value_reaches_underscore_and_out(kernel):
    count = kernel.run("%%gpuprof -o p\n'kept'").content["execution_count"]
    assert kernel.value(f"_, Out[{count}], p is gp.last()") == "('kept', 'kept', True)"


@pytest.mark.parametrize("cell", ["%%gpuprof -o p", "%%gpuprof -o p\n", "\n%%gpuprof -o p\r\n \r\n"])
def test_an_empty_cell_works(kernel, cell):
    reply = kernel.run(cell).raise_on_error()
    assert (reply.value, len(results(reply)), kernel.value("len(p.commands)")) == (None, 1, "0")


@pytest.mark.parametrize("first", ["pass", "await asyncio.sleep(0)"])
def test_an_error_has_one_traceback_with_the_editors_line(kernel, first):
    reply = kernel.run(f"%%gpuprof -o p\n\n{first}\nraise KeyError('mine')\nran = True")
    (traceback,) = reply.tracebacks
    assert reply.content["ename"] == "KeyError"
    assert "----> 4 raise KeyError('mine')" in traceback
    assert "gpuprof_nb" not in traceback
    assert (len(results(reply)), kernel.value("ran, p is gp.last()")) == (1, "(None, True)")


@pytest.mark.parametrize(
    ("cell", "marked"),
    [
        ("%%gpuprof -o p\n1 / 0", "----> 2 1 / 0"),
        ("%%gpuprof --repeat 2\n1 / 0", "----> 2 1 / 0"),
        ("%%gpuprof\n%%gpuprof -o p\n1 / 0", "----> 3 1 / 0"),
        ("%%gpuprof --interval 7ms\npass", "----> 1 # %%gpuprof --interval 7ms"),  # the start itself fails
    ],
)
def test_a_traceback_does_not_show_our_call(kernel, cell, marked):
    kernel.run("import unittest.mock as m\npatch = m.patch.object(gp.Session, '_start', side_effect=OSError)")
    kernel.run("patch.start()" * cell.endswith("pass"))
    replies = [kernel.run(cell) for _ in range(2)]
    kernel.run("patch.stop()")
    for (traceback,) in (reply.tracebacks for reply in replies):
        assert marked in traceback and "get_ipython()" not in traceback


@pytest.mark.parametrize("body", ["ran = True\nx = = 1", "if True:\n    a = 1\n  ran = True"])
def test_a_syntax_error_starts_nothing(kernel, body):
    reply = kernel.run(f"%%gpuprof -o p\n{body}")
    assert (reply.ok, reply.displays, kernel.value("p, ran")) == (False, [], "(None, None)")
    assert f"line {len(body.splitlines()) + 1}" in reply.content["evalue"]


@pytest.mark.parametrize("wait", ["time.sleep(100)", "while True: await asyncio.sleep(0.01)"])
def test_an_interrupt_fails_the_cell_and_keeps_the_profile(kernel, wait):
    def interrupt(message):
        if message["msg_type"] == "stream":
            kernel.manager.interrupt_kernel()

    reply = kernel.run(f"%%gpuprof -o p --backends host\nprint('now')\n{wait}\nran = True", interrupt)
    assert (reply.ok, len(results(reply))) == (False, 1)
    assert kernel.value("ran, p.notes, p.samples.empty") == "(None, [], False)"


def test_an_interrupt_while_work_is_awaited_fails_the_cell_too(opencl):
    cell = """%%gpuprof -o p
import os, signal
gate = cl.UserEvent(context)
cl.enqueue_marker(queue, [gate])
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()"""
    reply = opencl.run(cell)
    opencl.run("gate.set_status(0)")
    assert (reply.content["ename"], len(results(reply))) == ("KeyboardInterrupt", 1)
    assert "had not finished" in opencl.value("p.notes")


def test_a_bad_flag_is_one_line_and_the_body_does_not_run(kernel):
    reply = kernel.run("%%gpuprof --metrics nope\nran = True")
    assert (reply.ok, reply.displays, reply.tracebacks, kernel.value("ran")) == (False, [], [], None)
    assert reply.printed.startswith("UsageError: unknown metric 'nope'")
    assert reply.printed.count("\n") == 1


def test_quiet_shows_nothing_and_no_live_only_the_result(kernel):
    quiet = kernel.run("%%gpuprof --quiet -o p\npass")
    assert (quiet.displays, quiet.of_type("comm_open"), kernel.value("p is gp.last()")) == ([], [], "True")
    final_only = kernel.run("%%gpuprof --no-live\npass")
    place, result = final_only.displays
    assert (place, sorted(result)) == ({"text/plain": ""}, ["text/html", "text/plain"])
    assert len(results(kernel.run("p.show()"))) == 1


def test_the_kernels_own_threads_are_not_sampled(kernel):
    kernel.run("%%gpuprof -o p\nimport time; time.sleep(0.3)").raise_on_error()
    assert kernel.value("set(p.host_samples.thread) == {__import__('threading').get_ident()}") == "True"


@pytest.mark.parametrize(
    "body",
    [
        "clear_output()",
        "print(1)\nclear_output()\nprint(2)",
        "for i in range(3):\n    clear_output(wait=True)\n    print(i)",
        "for i in range(3):\n    display(i)\n    clear_output(wait=True)",  # the last one stays
        "display(1)\nclear_output(wait=True)\n2",
        "display(1)\nclear_output(wait=True)\n1 / 0",
        "print(1)\nbox = ipywidgets.Output()\nwith box:\n    clear_output()\n    print(2)\nprint(3)",
    ],
)
@pytest.mark.parametrize("flag", ["", "--no-live"])
def test_the_result_outlives_clear_output_and_leaves_the_cells_own_output(kernel, body, flag):
    def outputs(source):
        """As nbclient would keep them."""
        client = NotebookClient(notebook_of(source), record_timing=False)
        (cell,), client.clear_before_next_output = client.nb.cells, False
        client.kc = Mock()  # it answers for an Output widget
        for message in kernel.run(source).messages[:-1]:
            client.process_message(message, cell, 0)
        return [one.get("text") or one.get("ename") or one.data["text/plain"] for one in cell.outputs]

    kernel.run("import ipywidgets\nfrom IPython.display import clear_output")
    result, *own = outputs(f"%%gpuprof {flag}\n{body}")
    assert (result, own) == (kernel.value("gp.last()"), outputs(body))
    assert kernel.value("'send' in vars(get_ipython().kernel.session)") == "False"


def test_no_output_names_a_widget(kernel):
    shown = kernel.run("%%gpuprof\npass").displays
    assert [sorted(one) for one in shown] == [["text/html", "text/plain"]] * 2


@pytest.mark.parametrize(
    ("cell", "lines"),
    [
        (f"%%gpuprof -o p\n\n\n{FILL}\nfill()", [4, 5]),
        (f"%%gpuprof -o p\nx = 1\n%time {FILL}", [3]),
        (f"%%gpuprof -o p\n%%time\nx = 1\n{FILL}", [4]),
        (f"%%time\n%%gpuprof -o p\nx = 1\n{FILL}", [4]),
        (f"%%capture\n%%gpuprof -o p\n{FILL}", [3]),
        (f"%%timeit -n 2 -r 1\n%%gpuprof -o p\n{FILL}", [3, 3]),
        (f"\n\n%%gpuprof -o p\n{FILL}", [4]),
        (f"\n%%gpuprof -o p\n%%time\n\nx = 1\n{FILL}", [6]),
        (f"%%gpuprof -o p\n%%time\ndef own():\n    {FILL}\nown()", [4]),
        (f"%%gpuprof -o p\n%%capture\n\nx = 1\n{FILL}", [5]),
        (f"%%gpuprof -o p\n%%timeit -n 2 -r 1\nx = 1\n{FILL}", [4, 4]),
        (f"%%gpuprof -o p\n%%timeit -n 1 -r 1 {FILL}\nx = 1", [2]),
        (f"%%gpuprof -o p\n%%prun -q\nx = 1\n{FILL}", [4]),
        (f"%%gpuprof -o p\nx = 1\n%prun -q {FILL}", [3]),
        (f"%%gpuprof -o p\n%%capture\n%%time\nx = 1\n{FILL}", [5]),
        (f"%%gpuprof -o p\nget_ipython().run_cell('1')\n{FILL}", [3]),
        (f"x = 1\n%gpuprof -o p {FILL}", [2]),
        (f"get_ipython().run_cell_magic('gpuprof', '-o p', '''x = 1\n{FILL}''')\npass", [3]),
    ],
)
def test_lines_count_as_the_editor_does(opencl, cell, lines):
    opencl.run(cell).raise_on_error()
    assert opencl.value("p.commands.dropna(subset='end_ns').line.tolist()") == str(lines)
    shown = "p.by_line().dropna(subset='device_ns').query('device_ns > 0').code.str.contains('fill').all()"
    assert opencl.value(f"bool({shown})") == "True"


@pytest.mark.parametrize(
    ("cell", "counts"),
    [
        ("%%gpuprof -o p\n%%gpuprof -o inner\nfill()", "(1, 1)"),
        ("%%gpuprof -o p\nfill()\n%gpuprof -o inner fill()\nfill()", "(3, 1)"),
        ("%%gpuprof -o p\nget_ipython().run_cell('%%gpuprof -o inner\\nfill()')\nfill()", "(2, 1)"),
    ],
)
def test_nested_magics_both_get_their_data(opencl, cell, counts):
    assert len(results(opencl.run(cell).raise_on_error())) == 2
    assert opencl.value("len(p.commands), len(inner.commands)") == counts


def test_the_line_magic_is_an_ordinary_statement(kernel):
    assert kernel.value("%gpuprof --quiet '$x {y}' * 2") == "'$x {y}$x {y}'"
    assert kernel.value("%gpuprof --quiet 42;") is None
    assert kernel.value("def f(local):\n    got = %gpuprof --quiet local + 1\n    return got\nf(1)") == "2"
    failed = kernel.run("%gpuprof -o p 1 / 0")
    assert (failed.content["ename"], len(failed.tracebacks)) == ("ZeroDivisionError", 1)
    assert kernel.value("p is gp.last()") == "True"
    assert "needs a statement" in kernel.run("%gpuprof --quiet").printed


def test_a_widgets_message_does_not_end_an_awaiting_cell(kernel):
    cell = """%%gpuprof -o p
asyncio.get_running_loop().call_soon(get_ipython().events.trigger, "post_execute")  # as comms do
await asyncio.sleep(0.05)
p is None"""
    assert (kernel.value(cell), kernel.value("p is gp.last()")) == ("True", "True")


def test_a_silent_execution_stops_its_session(kernel):
    kernel.run("%%gpuprof -o p --quiet\npass", silent=True)
    assert kernel.value("p is gp.last()") == "True"


def test_loading_twice_reloading_and_unloading(kernel):
    hooks = "len(get_ipython().input_transformers_post), len(get_ipython().events.callbacks['post_execute'])"
    loaded = kernel.value(hooks)
    kernel.run("%load_ext gpuprof_nb\n%reload_ext gpuprof_nb\ngp.load_ipython_extension(get_ipython())")
    assert kernel.value(hooks) == loaded
    assert "--interval" in kernel.run("%%gpuprof?").content["payload"][0]["data"]["text/plain"]
    assert len(results(kernel.run("%%gpuprof\n%unload_ext gpuprof_nb"))) == 1
    assert "not found" in kernel.run("%%gpuprof\npass").printed
    assert kernel.value(hooks) != loaded
    kernel.run("%load_ext gpuprof_nb")
    assert (len(results(kernel.run("%%gpuprof\npass"))), kernel.value(hooks)) == (1, loaded)


@pytest.mark.parametrize(
    ("target", "said"),
    [("widget.Channel.__init__", "could not start"), ("feed.Feed.update", "live view stopped")],
)
def test_a_failing_view_is_a_note(kernel, target, said):
    kernel.run(
        f"import unittest.mock as m\npatch = m.patch('gpuprof_nb._views.live.{target}', side_effect=OSError)"
    )
    kernel.run("patch.start()")
    reply = kernel.run("%%gpuprof\ntime.sleep(0.5)\n7")
    kernel.run("patch.stop()")
    assert reply.value == "7"
    assert said in results(reply)[0]["text/html"]


def test_nbclient_fails_on_an_error_and_keeps_a_small_result():
    notebook = notebook_of("%load_ext gpuprof_nb", "%%gpuprof\n1 / 0", "print('not reached')")
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        NotebookClient(notebook).execute()
    assert sorted(notebook.cells[1].outputs[0].data) == ["text/html", "text/plain"]
    assert notebook.cells[2].outputs == []
    assert len(json.dumps(notebook)) < 30_000  # widget state included


def test_terminal_ipython_prints_a_table(any_opencl, tmp_path):
    cells = ["%load_ext gpuprof_nb", OPENCL, "%%gpuprof\nfill()\nfill();"]
    script = f"for cell in {cells!r}: get_ipython().run_cell(cell)"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", script]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    heading = rows.index(["name", "kind", "calls", "total", "mean", "share"])
    assert rows[heading + 1][:3] == ["fill", "fill", "2"]


def test_save_writes_the_file_also_when_the_cell_fails(opencl, tmp_path):
    path = tmp_path / "my run.gpuprof"
    opencl.run("\n\n%time 1\ndef later():\n    return fill()").raise_on_error()
    assert not opencl.run(f"%%gpuprof --sources --save '{path}'\n!true\n{FILL}\nlater()\n1 / 0").ok
    profile = gp.load(path)
    lines = profile.by_line().query("device_ns > 0").sort_values("line")
    assert lines["code"].tolist() == [FILL, 'return cl.enqueue_fill_buffer(queue, buffer, b"x", 0, 64)']
    assert (lines["line"].tolist(), lines["source"].iloc[1]) == ([3, 5], "In[2]")
    assert next(iter(profile._recording.sources.values())).text.splitlines()[:2] == [
        f"%%gpuprof --sources --save '{path}'",
        "!true",
    ]


def test_a_path_that_cannot_be_written_is_refused_before_the_body_runs(kernel, tmp_path):
    reply = kernel.run(f"%%gpuprof --save {tmp_path}/missing/p.gpuprof\nran = True")
    assert (reply.ok, "there is no folder" in reply.printed, kernel.value("ran")) == (False, True, None)


def test_a_notebook_is_refused_as_the_path_before_the_body_runs(kernel, tmp_path):
    (path := tmp_path / "work.ipynb").write_text("{}")
    for cell in (f"%%gpuprof --save {path}\nran = True", f"%gpuprof --save {path} ran = True"):
        reply = kernel.run(cell)
        assert (reply.ok, "is not a profile" in reply.printed, kernel.value("ran")) == (False, True, None)
    assert path.read_text() == "{}"


@pytest.mark.parametrize("form", ["%%gpuprof -o p --save {}\n", "%gpuprof -o p --save {} "])
def test_a_rerun_that_fails_keeps_the_earlier_profile(kernel, tmp_path, form):
    (folder := tmp_path / "out").mkdir()
    start = form.format(folder / "run.gpuprof")
    for _ in range(2):
        kernel.run(start + "import gpuprof_nb; gpuprof_nb.progress('step')").raise_on_error()
    assert not kernel.run(start + "1 / 0").ok
    assert "is kept as run.earlier-1.gpuprof" in kernel.value("p.notes[0]")
    assert len(gp.load(folder / "run.earlier-1.gpuprof").marks) == 1 and len(list(folder.iterdir())) == 2


def test_a_save_that_fails_at_the_end_is_a_note_and_not_a_failed_cell(kernel, tmp_path):
    (tmp_path / "brief").mkdir()
    reply = kernel.run(
        f"%%gpuprof -o p --save {tmp_path}/brief/p\nimport shutil as s; s.rmtree('{tmp_path}/brief')"
    )
    assert (reply.ok, "was not saved" in kernel.value("p.notes")) == (True, True)


def test_repeat_runs_an_ordinary_cell_that_often_and_gives_one_runs_time(opencl):
    opencl.run("ran = 0")
    reply = opencl.run(f"%%gpuprof --repeat 5 -o p\nran += 1\nawait asyncio.sleep(0)\n{FILL}\nran * 11")
    assert reply.raise_on_error().of_type("execute_result")[0]["data"]["text/plain"] == "55"
    assert "each run" in reply.of_type("display_data")[-1]["data"]["text/html"]
    assert (
        opencl.value("p.commands['line'].tolist(), len(p.waits), len(p.regions)") == "([4, 4, 4, 4, 4], 5, 5)"
    )
    opencl.run("%gpuprof --quiet --repeat=3 -o inner ran += 1").raise_on_error()
    assert opencl.value("ran, '(5 and 3 runs)' in gp.compare(p, inner).sentence") == "(8, True)"


def test_repeat_keeps_the_runs_before_an_error(kernel):
    kernel.run("ran = 3")
    reply = kernel.run("%%gpuprof --repeat 9 -o p\nran -= 1\n1 / ran")
    assert (reply.ok, kernel.value("len(p.regions)")) == (False, "3")
    assert "It ended after 2 of 9 runs." in reply.of_type("display_data")[-1]["data"]["text/plain"]
    assert not kernel.run("%%gpuprof --repeat 0\nran = 7").ok
    assert kernel.value("ran") == "0"
