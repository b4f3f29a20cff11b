// One profile's data in the browser, and the views that show it.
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

export class Run {
  constructor(makeView, send) {
    this.makeView = makeView;
    this.send = send;
    this.asked = new Map(); // callbacks, by the question's id
    this.frame = null;
    this.views = new Map(); // by host element
    this.leaving = new Map(); // timers, by host element
    this.liveHost = null;
    this.onFinal = () => {};
    this.heard();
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
      for (const view of this.views.values()) view.requestDraw();
      if (this.silent) this.listen(2 * patience); // a busy kernel queues up what it is sent
      if (this.silent || this.views.has(this.liveHost)) this.send({ needsResult: true, hasFinal: !this.silent });
    }, Math.min(patience, LONGEST_TIMER_MS));
  }

  ask(question) {
    const id = Math.random().toString(36); // every tab of the notebook hears the answer
    this.send({ ...question, id });
    return new Promise((resolve) => this.asked.set(id, resolve));
  }

  receive(content, buffers) {
    if (content.answers) {
      this.asked.get(content.answers)?.(content.tracks ? nextFrame(null, content, buffers) : content);
      this.asked.delete(content.answers);
      return;
    }
    // After a lost message, wait for a full one rather than draw a hole.
    const follows = this.frame !== null && content.number === this.frame.number + 1;
    if (!(content.replace || follows) || this.frame?.final) return;
    this.frame = nextFrame(this.frame, content, buffers);
    this.heard();
    for (const view of this.views.values()) view.requestDraw();
    if (content.final) this.onFinal();
  }

  mountLive(host) {
    this.liveHost = host;
    this.mount(host, this.makeView(this));
  }

  mountResult(host) {
    if (!this.frame?.final || !host.isConnected) return;
    clearTimeout(this.leaving.get(host));
    if (this.views.has(host)) return;
    // Taking over the live view keeps the user's zoom and choices, with no flicker.
    const live = this.views.get(this.liveHost);
    this.views.delete(this.liveHost);
    this.mount(host, live ?? this.makeView(this));
  }

  mount(host, view) {
    this.views.set(host, view);
    host.append(view.root);
    view.requestDraw();
  }

  unmount(host) {
    clearTimeout(this.leaving.get(host));
    this.leaving.set(host, setTimeout(() => this.drop(host), LINGER_MS));
  }

  drop(host) {
    this.views.get(host)?.dispose();
    this.views.delete(host);
    this.leaving.delete(host);
  }

  close() {
    clearTimeout(this.watchdog);
    for (const host of [...this.views.keys()]) this.drop(host);
  }
}
