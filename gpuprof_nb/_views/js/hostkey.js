// The key to the host lane: the lines that took the most of a range of time.
import { element, swatch } from "./dom.js";
import { BAR, HOST_LANE } from "./run.js";

const MOST_LINES = 3;
const LEAST_SHARE = 0.03;

function timeByLine({ bars, names, unfinished }, start, end) {
  const lines = new Map();
  const add = (name, colour, from, to, busy) => {
    const inside = Math.min(to, end) - Math.max(from, start);
    if (inside > 0) lines.set(name, [colour, (lines.get(name)?.[1] ?? 0) + (busy * inside) / (to - from)]);
  };
  for (let at = 0; at < bars.length; at += BAR.width) {
    if (bars[at + BAR.lane] === HOST_LANE) add(...names[bars[at + BAR.name]], bars[at + BAR.start], bars[at + BAR.end], bars[at + BAR.busy]);
  }
  for (const { lane, name, colour, since, until } of unfinished) {
    if (lane === HOST_LANE) add(name, colour, since, until, until - since);
  }
  return [...lines].sort(([, [, one]], [, [, other]]) => other - one);
}

// The range is in nanoseconds.
export function drawHostKey(root, frame, title, start, end) {
  root.hidden = !frame.lanes.some(([code]) => code === HOST_LANE);
  if (root.hidden) return;
  const items = timeByLine(frame, start, end).slice(0, MOST_LINES).flatMap(([name, [colour, time]]) => {
    const share = Math.min(1, time / (end - start));
    // Where there is no room, the code gives way and its place stays.
    const cut = name.includes(" · ") ? name.lastIndexOf(" · ") : name.length;
    const parts = [swatch(colour), element("b", {}, `${Math.round(100 * share)}% `), element("span", {}, name.slice(0, cut)), name.slice(cut)];
    return share < LEAST_SHARE ? [] : [element("span", { title: name }, ...parts)];
  });
  root.replaceChildren(element("i", {}, title), ...items);
}
