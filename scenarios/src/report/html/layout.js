// Where everything in a timeline goes.
//
// Milliseconds and hours must both be legible, so the axis is not linear: each event has a column of its own, and
// a pause is as wide as its logarithm.

/** @import { Row, Timeline } from "./data.js" */

/**
 * A bar or a mark that needs room in a lane. `track` counts from the lane's top.
 * @typedef {{left: number, right: number, label: string, labelAt: number, track: number}} Item
 * @typedef {{title: string, top: number, height: number, items: Item[]}} Lane
 * @typedef {{left: number, right: number, ms: number}} Pause
 * @typedef {{xs: number[], ys: number[], pauses: Pause[], lanes: Map<string, Lane>, width: number, height: number,
 *   bars: Map<number, Item & {y: number}>, captions: Map<number, Item>}} Layout
 */

export const TRACK = 22;
export const FOLD_WIDTH = 64;
export const HEAD = 58;
export const LETTER = 6.7;
const MARGIN = 16;
const COLUMN = 6;
const FOOT = 34;
/** Past this many tracks in a lane, items share one and lose their labels. */
const MOST_TRACKS = 14;
const LONGEST_CAPTION = 36;
const LANES = { app: "Application", client: "Client", wire: "Connections", server: "Server", fault: "Faults" };

/**
 * @param {Timeline} timeline
 * @param {number} room The width to fill. A longer timeline scrolls.
 * @returns {Layout}
 */
export function lay({ rows, bars: spans }, room) {
  const { xs, pauses } = columns(rows, room);
  /** @type {Map<string, Lane>} */
  const lanes = new Map();
  for (const [name, title] of Object.entries(LANES)) lanes.set(name, { title, top: 0, height: 0, items: [] });
  const laneOf = (/** @type {string} */ name) => /** @type {Lane} */ (lanes.get(name) ?? lanes.get("fault"));

  /** @type {Layout["bars"]} */
  const bars = new Map();
  for (const { id, lane, from, to, label } of spans) {
    // What begins or ends within a fold reaches only a little way into it.
    const [left, right] = [xs[from] + inset(rows[from]), xs[to] - inset(rows[to])];
    const item = { left, right: Math.max(left, right), label, labelAt: left + 5, track: 0, y: 0 };
    const fits = item.right - item.left >= label.length * LETTER + 8;
    // States follow each other without a gap, so there is no room beside one.
    if (!fits && lane === "client") item.label = shorten(label, (item.right - item.left - 6) / LETTER);
    else if (!fits) item.labelAt = item.right + 6;
    bars.set(id, item);
    laneOf(lane).items.push(item);
  }
  /** @type {Layout["captions"]} */
  const captions = new Map();
  for (const [index, row] of rows.entries()) {
    if (!row.mark || row.mark === "stage" || bars.has(row.bar ?? -1)) continue;
    const label = row.mark === "refusal" ? "" : shorten(row.text, LONGEST_CAPTION);
    const item = { left: xs[index] - 3, right: xs[index] + 3, label, labelAt: xs[index] + 9, track: 0 };
    captions.set(index, item);
    laneOf(laneName(row)).items.push(item);
  }

  let top = HEAD;
  for (const [name, lane] of lanes) {
    lane.top = top;
    lane.height = pack(lane.items, name === "client" ? 0 : 4) * TRACK + 10;
    top += lane.height;
  }
  const middle = (/** @type {string} */ lane, track = 0) => laneOf(lane).top + 5 + (track + 0.5) * TRACK;
  for (const { id, lane } of spans) {
    const item = bars.get(id);
    if (item) item.y = middle(lane, item.track);
  }
  const ys = rows.map((row, index) => {
    if (row.mark === "stage") return HEAD;
    return bars.get(row.bar ?? -1)?.y ?? middle(laneName(row), captions.get(index)?.track);
  });
  const items = [...lanes.values()].flatMap((lane) => lane.items);
  const width = items.reduce((most, item) => Math.max(most, extent(item)), (xs.at(-1) ?? 0) + MARGIN);
  return { xs, ys, pauses, lanes, bars, captions, width: Math.max(width, room), height: top + FOOT };
}

/**
 * The row that a point means: the nearest of the bar, the caption or else the lane that it lies on.
 * @param {Timeline} timeline
 * @param {Layout} layout
 * @param {number} x
 * @param {number} y
 */
export function rowAt({ rows, bars: spans }, { xs, ys, bars, captions, lanes }, x, y) {
  const all = [...rows.keys()];
  const covers = (/** @type {Item} */ item, /** @type {number} */ middle) => {
    return item.left - 3 <= x && x <= extent(item) + 3 && Math.abs(middle - y) <= TRACK / 2;
  };
  const bar = spans.find(({ id }) => bars.has(id) && covers(/** @type {Item} */ (bars.get(id)), bars.get(id)?.y ?? 0));
  const lane = [...lanes.values()].find(({ top, height }) => top <= y && y < top + height);
  const choices = [
    all.filter((row) => rows[row].actor === "fold" && Math.abs(xs[row] - x) < FOLD_WIDTH / 2 && !bar),
    [...captions].filter(([row, item]) => covers(item, ys[row])).map(([row]) => row),
    bar ? all.filter((row) => rows[row].bar === bar.id || row === bar.from) : [],
    lane ? all.filter((row) => rows[row].actor !== "fold" && lane.top <= ys[row] && ys[row] < lane.top + lane.height) : [],
  ];
  const candidates = choices.find((some) => some.length > 0) ?? all;
  return candidates.reduce((best, row) => (Math.abs(xs[row] - x) < Math.abs(xs[best] - x) ? row : best));
}

/** @param {Row} row */
const inset = (row) => (row.actor === "fold" ? FOLD_WIDTH / 2 - COLUMN : 0);

/** @param {Row} row */
const laneName = (row) => (row.mark === "refusal" ? "wire" : row.actor);

/** @param {Item} item */
const extent = (item) => Math.max(item.right, item.label ? item.labelAt + item.label.length * LETTER : 0);

/**
 * @param {string} text
 * @param {number} letters
 */
function shorten(text, letters) {
  if (text.length <= letters) return text;
  return letters < 3 ? "" : `${text.slice(0, letters - 1)}…`;
}

/**
 * @param {Row[]} rows
 * @param {number} room
 */
function columns(rows, room) {
  const isFold = (/** @type {number} */ index) => rows[index]?.actor === "fold";
  const gaps = rows.map((row, index) => (index === 0 || isFold(index - 1) ? 0 : row.ms - rows[index - 1].ms));
  const steps = gaps.map((ms, index) => (isFold(index) ? 0 : COLUMN + 4 * Math.log2(1 + ms / 30)));
  const folds = rows.filter((_, index) => isFold(index)).length * FOLD_WIDTH;
  const stretch = Math.max(1, (room - 3 * MARGIN - folds) / steps.reduce((sum, step) => sum + step, 1));
  /** @type {Pause[]} */
  const pauses = [];
  let x = MARGIN;
  const xs = steps.map((step, index) => {
    const left = x;
    x += isFold(index) ? FOLD_WIDTH + COLUMN : Math.round(step * stretch * 10) / 10;
    if (isFold(index)) return x - FOLD_WIDTH / 2;
    if (gaps[index] >= 1000) pauses.push({ left: left + 3, right: x - 3, ms: gaps[index] });
    return x;
  });
  return { xs, pauses };
}

/**
 * Puts each item on the first track that is free, and returns how many it took.
 * @param {Item[]} items
 * @param {number} spacing
 */
function pack(items, spacing) {
  const ends = [-Infinity];
  for (const item of items.toSorted((a, b) => a.left - b.left)) {
    const free = ends.findIndex((end) => end + spacing <= item.left);
    item.track = free >= 0 ? free : Math.min(ends.length, MOST_TRACKS - 1);
    if (free < 0 && ends.length === MOST_TRACKS) item.label = "";
    ends[item.track] = Math.max(ends[item.track] ?? 0, extent(item));
  }
  return ends.length;
}
