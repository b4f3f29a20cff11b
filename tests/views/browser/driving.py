"""Cells and gestures that the browser tests share."""

from pathlib import Path

from playwright.sync_api import expect

from gpuprof_nb._views.scene import HOST

SET_UP = '''import ctypes, os, time, warnings, numpy as np
%load_ext gpuprof_nb
import pyopencl as cl
warnings.simplefilter("ignore", cl.CompilerWarning)
context = cl.create_some_context(interactive=False)
queue, other = cl.CommandQueue(context), cl.CommandQueue(context)
buffer, spare = (cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096) for _ in range(2))
grind = cl.Program(context, """kernel void grind(global uint *a) {
    uint x = a[0]; for (uint i = 0; i < 40000000; i++) x = x * x + i; a[0] = x; }""").build().grind
def work():
    grind(queue, (1,), None, buffer)
    cl.enqueue_copy(other, np.empty(1024, "u4"), spare)
    queue.finish()
def told_to_stop():
    return os.path.exists("stop")'''
# The cell runs until the test says so, so that no check races with its end.
BUSY = "%%gpuprof -o p\nwhile not told_to_stop():\n    work()"
FINISHED = ".gpuprof-view[data-state=finished]"
VIEW = "document.querySelector('.gpuprof-view').gpuprof"
# Those that are drawn, but for the host's lines.
BARS = f"""{VIEW}.timeline.model('bars').data.left.filter(
    (_, i) => {VIEW}.timeline.frame.bars[11 * i] !== {HOST}).length"""
PANELS = f"[{VIEW}.timeline, {VIEW}.counters].filter(({{root}}) => !root.hidden)"
RANGES = f"{PANELS}.map(({{plot}}) => [plot.x_range.start, plot.x_range.end])"
# For each plot, whether its canvas has any pixel that is blue, as the kernel and its counters are.
ARE_PAINTED = f"""Promise.all({PANELS}.map(async ({{ plot, views }}) => {{
    const view = (await views).get(plot);
    await new Promise((done) => view.repainted.connect(done));
    const {{ canvas, ctx }} = view.canvas_view.primary;
    const {{ data }} = ctx.getImageData(0, 0, canvas.width, canvas.height);
    return data.some((red, i) => i % 4 === 0 && data[i + 3] > 200 && data[i + 2] > red + 100);
}}))"""


def start_busy(tab):
    tab.run(0)
    tab.start(1)
    expect(tab.page.locator(".gpuprof-label")).to_have_count(8)
    await_more_bars(tab.page)


def stop_busy(lab, tab):
    (lab.folder / "stop").touch()
    expect(tab.page.locator("gpuprof-plot .gpuprof-view[data-state=finished]")).to_be_visible()


def await_more_bars(page):
    page.wait_for_function(f"before => {BARS} > before", arg=page.evaluate(BARS))


def await_updates(page, count=4):
    page.wait_for_function(
        f"n => {VIEW}.run.frame.number >= n", arg=page.evaluate(f"{VIEW}.run.frame.number") + count
    )


def shared_range(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    (only,) = set(map(tuple, page.evaluate(RANGES)))
    return only


def press(page, name):
    page.locator(".gpuprof-view").get_by_role("button", name=name, exact=True).click()


def shoot(locator, name):
    locator.screenshot(path=Path("build/screenshots") / f"{name}.png")


def hover_over_longest_bar(page):
    shared_range(page)
    x, y = page.evaluate(f"""async () => {{
        const {{ timeline }} = {VIEW}, view = (await timeline.views).get(timeline.plot);
        const {{ top, bottom, ...edges }} = timeline.model("bars").data, [start, end] = {VIEW}.range;
        const left = edges.left.map((x) => Math.max(x, start));
        const right = edges.right.map((x) => Math.min(x, end));
        const box = view.el.getBoundingClientRect();
        const isFirstQueue = (i) => Math.floor(top[i]) === Number(timeline.labels[0] === "host");
        const widths = [...left].map((_, i) => (isFirstQueue(i) ? right[i] - left[i] : 0));
        const i = widths.indexOf(Math.max(...widths));
        return [box.x + view.frame.x_scale.compute((left[i] + right[i]) / 2),
                box.y + view.frame.y_scale.compute((top[i] + bottom[i]) / 2)];
    }}""")
    page.mouse.move(x, y - 1)
    page.mouse.move(x, y)
    return x, y
