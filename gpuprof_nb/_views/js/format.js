// Quantities for people, as _model/units.py writes them.
const TIME = [[1e9, " s"], [1e6, " ms"], [1e3, " µs"], [1, " ns"]];
const BYTES = [[1e12, " TB"], [1e9, " GB"], [1e6, " MB"], [1e3, " kB"], [1, " B"]];
const COUNT = [[1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]];

function scaled(value, steps) {
  const rounded = Number(value.toPrecision(3));
  const [size, suffix] = steps.find(([step]) => Math.abs(rounded) >= step) ?? steps.at(-1);
  return Number((rounded / size).toPrecision(3)) + suffix;
}

export function formatDuration(nanoseconds) {
  return scaled(nanoseconds, TIME);
}

export function formatValue(value, unit) {
  if (unit === "%") return `${value.toFixed(0)}%`;
  if (unit === "ns") return formatDuration(value);
  if (unit === "B" || unit === "B/s") return scaled(value, BYTES) + unit.slice(1);
  if (["Hz", "W", "J"].includes(unit)) return scaled(value, COUNT.map(([step, prefix]) => [step, ` ${prefix}`])) + unit;
  return scaled(value, COUNT) + (unit === "1/s" ? "/s" : unit && ` ${unit}`);
}

// Ticks are in seconds. They share one unit, with enough digits to tell them apart at any zoom.
export function formatTimeTicks(ticks) {
  const largest = 1e9 * Math.max(0, ...ticks.map(Math.abs));
  const [size, suffix] = TIME.find(([step]) => largest >= step) ?? TIME[0];
  const step = ticks.length > 1 ? ((ticks[1] - ticks[0]) * 1e9) / size : 1;
  const digits = Math.min(9, Math.max(0, Math.ceil(-Math.log10(step) - 1e-3)));
  return ticks.map((tick) => (tick === 0 ? "0" : ((tick * 1e9) / size).toFixed(digits) + suffix));
}

// A round number at or just above `value`.
export function ceiling(value) {
  if (!(value > 0)) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.5, 2, 2.5, 3, 4, 5, 6, 8].find((step) => step * power >= value * (1 - 1e-9)) ?? 10);
}
