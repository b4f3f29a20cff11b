// One profile's data in the browser, and the views that show it.
import { keepResult } from "./notebook.js";
import { Pacer } from "./pacing.js";

export const BAR = {
  lane: 0, name: 1, site: 2, start: 3, end: 4, count: 5, busy: 6, bytes: 7, low: 8, high: 9, density: 10,
  width: 11,
};
export const HOST_LANE = -10;
const NOTHING = new Float64Array(0);
// JupyterLab detaches cells that scroll out of sight, often only for a moment.
const LINGER_MS = 2000;
// Longer than the time between two full messages.
const SILENCE_MS = 3000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const GONE = "The kernel that had this profile is gone. Run the cell again for more detail.";

// A copy, since a message's buffer may start at an unaligned offset.
function floats(buffer) {
  if (!buffer) return NOTHING;
  return new Float64Array(buffer.buffer.slice(buffer.byteOffset, buffer.byteOffset + buffer.byteLength));
}

function joined(first, second) {
  if (!first.length || !second.length) return first.length ? first : second;
  const both = new Float64Array(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}

// Frames are never changed, so a paused view just keeps the one that it has.
function nextFrame(previous, content, buffers) {
  const base = content.replace ? null : previous;
  const points = floats(buffers[1]);
  let offset = 0;
  const tracks = content.tracks.map((track) => {
    const before = base?.tracks.find(({ key }) => key === track.key)?.points ?? NOTHING;
    return { ...track, points: joined(before, points.subarray(offset, (offset += 2 * track.count))) };
  });
  return {
    ...content,
    tracks,
    heat: content.heat ?? base?.heat, // it comes with some messages only
    bars: joined(base?.bars ?? NOTHING, floats(buffers[0])),
    names: { ...base?.names, ...content.names },
    sites: { ...base?.sites, ...content.sites },
  };
}

// A `host` is an element that shows the run: the widget's own, or a <gpuprof-plot> in a cell's output.
export class Run {
  constructor(model, makeView) {
    this.model = model;
    this.id = model.get("run");
    this.makeView = makeView;
    this.asked = new Map(); // callbacks, by the question's id
    this.frame = null;
    this.views = new Map(); // by host
    this.leaving = new Map(); // timers, by host
    this.pacer = new Pacer(() => this.views.forEach((view) => view.draw()));
    this.sawStart = false;
    this.gone = false; // the kernel
    model.on("comm_live_update", () => this.loseKernel());
    this.heard();
  }

  send(message) {
    try {
      this.model.send(message);
    } catch {
      this.loseKernel(); // only a restart is announced
    }
  }

  loseKernel() {
    this.gone = true;
    this.silent = !this.frame?.final;
    clearTimeout(this.watchdog);
    for (const resolve of this.asked.values()) resolve({ error: GONE });
    this.asked.clear();
    this.redraw();
  }

  heard() {
    this.heardAt = new Date();
    this.silent = false;
    this.listen(SILENCE_MS);
  }

  // Jupyter drops messages while a cell prints too fast, the last ones too, and a kernel may die.
  listen(patience) {
    clearTimeout(this.watchdog);
    this.watchdog = setTimeout(() => {
      this.silent = !this.frame?.final;
      this.redraw();
      if (this.silent) this.listen(2 * patience); // a busy kernel queues up what it is sent
      const needsResult = [...this.views.keys()].some((host) => host.isConnected && !host.matches("gpuprof-plot:not([data-waiting])"));
      if (this.silent || needsResult) this.send({ needsResult, hasFinal: !this.silent });
    }, Math.min(patience, LONGEST_TIMER_MS));
  }

  ask(question) {
    if (this.gone) return Promise.resolve({ error: GONE });
    const id = Math.random().toString(36); // every tab of the notebook hears the answer
    const answer = new Promise((resolve) => this.asked.set(id, resolve));
    this.send({ ...question, id });
    return answer;
  }

  receive({ output, ...content }, buffers) {
    if (content.answers) {
      this.asked.get(content.answers)?.(content.tracks ? nextFrame(null, content, buffers) : content);
      this.asked.delete(content.answers);
      return;
    }
    this.sawStart ||= content.number === 1;
    // After a lost message, wait for a full one rather than draw a hole.
    const follows = this.frame !== null && content.number === this.frame.number + 1;
    if (!(content.replace || follows) || this.frame?.final) return;
    this.frame = nextFrame(this.frame, content, buffers);
    this.heard();
    if (content.final) this.redraw();
    else this.pacer.updated(content.elapsed / 1e6);
    if (!output) return;
    keepResult(this.model.widget_manager?.context?.model, this.id, output, this.sawStart);
    this.send({ delivered: true });
  }

  redraw() {
    for (const view of this.views.values()) view.requestDraw();
  }

  mount(host) {
    clearTimeout(this.leaving.get(host));
    this.leaving.delete(host);
    if (!this.views.has(host)) {
      // The result, or `clear_output()`, has replaced the output. Its view moves, with the user's zoom and choices.
      const before = [...this.views.keys()].find((other) => !other.isConnected);
      const view = this.views.get(before) ?? this.makeView(this);
      this.forget(before);
      this.views.set(host, view);
    }
    this.views.get(host).moveTo(host);
  }

  unmount(host) {
    clearTimeout(this.leaving.get(host));
    const isRunning = () => this.frame && !this.frame.final && !this.gone;
    if (this.views.has(host)) this.leaving.set(host, setTimeout(() => (isRunning() ? this.unmount(host) : this.drop(host)), LINGER_MS));
  }

  drop(host) {
    this.views.get(host).dispose();
    this.forget(host);
  }

  forget(host) {
    clearTimeout(this.leaving.get(host));
    this.leaving.delete(host);
    this.views.delete(host);
  }

  close() {
    clearTimeout(this.watchdog);
    for (const host of [...this.views.keys()]) this.drop(host);
  }
}
