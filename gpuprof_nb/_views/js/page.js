// An exported page stands in for the kernel: it plays the widget's model, and answers from what it carries.
const data = JSON.parse(document.getElementById("gpuprof-data").textContent);
const BAR = { start: 3, end: 4, width: 11 };

function bytesOf(base64) {
  return fetch(`data:;base64,${base64}`);
}

async function decode(parts) {
  const [content, ...buffers] = await Promise.all(parts.map(async (part) =>
    new Response((await bytesOf(part)).body.pipeThrough(new DecompressionStream("gzip")))));
  return [await content.json(), await Promise.all(buffers.map(async (one) => new Float64Array(await one.arrayBuffer())))];
}

function barsIn(bars, [start, end]) {
  const kept = [];
  for (let at = 0; at < bars.length && kept.length <= 2 * data.mostBars * BAR.width; at += BAR.width) {
    if (bars[at + BAR.start] > end || bars[at + BAR.end] < start) continue;
    const bar = bars.slice(at, at + BAR.width);
    bar[BAR.start] = Math.max(start, bar[BAR.start]);
    bar[BAR.end] = Math.min(end, bar[BAR.end]);
    kept.push(...bar);
  }
  return kept.length <= 2 * data.mostBars * BAR.width ? kept : null;
}

function pointsIn({ tracks }, points, track, [start, end]) {
  const offset = tracks.slice(0, track).reduce((sum, { count }) => sum + 2 * count, 0);
  const own = points.subarray(offset, offset + 2 * tracks[track].count);
  let first = 0;
  while (own[first + 2] < start) first += 2;
  let last = first;
  while (own[last] < end) last += 2;
  return last - first <= 4 * data.mostPoints ? own.subarray(first, last + 2) : null;
}

// From the finest level that is still light enough to draw.
function zoom(levels, range) {
  const finest = (cut) => levels.reduceRight((found, level) => found ?? cut(...level), null);
  const [content, bars] = finest((own, [all]) => {
    const kept = barsIn(all, range);
    return kept && [own, kept];
  }) ?? [levels[0][0], levels[0][1][0]];
  const points = content.tracks.map((_, track) => finest((own, [, all]) => pointsIn(own, all, track, range)));
  const { lanes, names, sites, cells, unfinished, workers, heat } = content;
  const tracks = content.tracks.map((track, i) => ({ ...track, count: points[i].length / 2 }));
  return [{ lanes, names, sites, cells, unfinished, workers, heat, tracks }, [Float64Array.from(bars), Float64Array.from(points.flatMap((own) => [...own]))]];
}

const final = await decode(data.final);
let levels = null;
let listener = null;

// The gain is that of the speed-up. The timeline is the nearest that the page carries.
async function predicted(target, speedup) {
  if (!speedup) return decode(data.predictions.recorded);
  const drawn = speedup < 0.75 ? 0.5 : 1;
  const [content, buffers] = await decode(data.predictions[`${target} ${drawn}`]);
  const { curves, speedups } = final[0].curves;
  const { gains, verdicts } = curves.find((curve) => curve.target === target);
  const at = speedups.indexOf(speedup);
  return [{ ...content, gain: gains[at], verdict: verdicts[at], drawn }, buffers];
}

async function answer({ ask, picked, range, target, speedup, measure }) {
  if (ask === "flame") return [final[0].flames[measure], []];
  if (ask === "curves") return [final[0].curves, []];
  if (ask === "predict") return predicted(target, speedup);
  if (ask === "kernel") return [final[0].kernels[picked] ?? { error: "This page has details only for the table's rows." }, []];
  levels ??= Promise.all(data.levels.map(decode));
  return zoom([final, ...(await levels)], range);
}

const traits = { ...data.traits, bundle: await (await bytesOf(data.bundle)).arrayBuffer() };
const { default: widget } = await import(`data:text/javascript;base64,${data.loader}`);
widget().initialize({
  model: {
    get: (name) => traits[name],
    on: (event, callback) => event === "msg:custom" && (listener = callback),
    async send(message) {
      const [content, buffers] = message.ask ? await answer(message) : final;
      listener({ ...content, answers: message.id }, buffers);
    },
  },
});
