// Draws a timeline.

import { html, instant, roughly, svg } from "./dom.js";
import { FOLD_WIDTH, HEAD, LETTER, TRACK, lay, rowAt } from "./layout.js";
/** @import { Finding, Timeline } from "./data.js" */
/** @import { Layout } from "./layout.js" */

/** Each mark's outline around its centre, and its name in the legend. @type {Record<string, [string, string]>} */
const MARKS = {
  request: ["m-2.5 -9h5l-2.5 5z", "request"],
  reply: ["m-2.5 9h5l-2.5 -5z", "reply"],
  event: ["m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0", "event"],
  fault: ["m0 -6l6 6l-6 6l-6 -6z", "fault"],
  cut: ["m-1.5 -10h3v20h-3z", "ended by the server"],
  refusal: ["m-4 -4l8 8m0 -8l-8 8", "refused"],
  breach: ["m0 -6l6.5 11.5h-13z", "crash or broken rule"],
};
/** A pause this long is shaded as idle time. */
const IDLE_MS = 10_000;
const BAR = TRACK - 6;

/**
 * It is drawn by `fit`, once it is in the page, and again whenever its width has changed.
 * @param {Timeline} timeline
 * @param {(row: number) => void} choose Called when the reader clicks on an event.
 */
export function chart(timeline, choose) {
  const [rules, pins, cursor] = [svg("g"), svg("g"), svg("g", { class: "cursor" })];
  const tip = html("div", { class: "tip", hidden: true });
  const lanes = html("div", { class: "lanes", style: `padding-top: ${HEAD}px` });
  let [room, layout, scrolled] = [0, lay(timeline, 0), 0];
  let drawPins = () => {};

  const point = (/** @type {number} */ row) => {
    const [x, y] = [layout.xs[row], layout.ys[row]];
    cursor.replaceChildren(upright(layout, x, HEAD), svg("circle", { cx: x, cy: y, r: 9 }));
  };
  const pointed = (/** @type {MouseEvent} */ event) => {
    const { left, top } = picture.getBoundingClientRect();
    return rowAt(timeline, layout, event.clientX - left, event.clientY - top);
  };
  const mousemove = (/** @type {MouseEvent} */ event) => {
    point(pointed(event));
    explain(tip, timeline, pointed(event), event);
  };
  const mouseleave = () => {
    tip.hidden = true;
    cursor.replaceChildren();
  };
  const click = (/** @type {MouseEvent} */ event) => choose(pointed(event));
  const picture = svg("svg", { role: "img", "aria-label": "Timeline of the events listed below", mousemove, mouseleave, click });
  const scroll = () => {
    scrolled = scroller.scrollLeft;
  };
  const scroller = html("div", { class: "scroller", tabindex: 0, scroll }, picture);

  function draw() {
    const firstInView = layout.xs.findIndex((x) => x >= scrolled);
    const offset = layout.xs[firstInView] - scrolled;
    layout = lay(timeline, room);
    if (scrolled > 0 && firstInView >= 0) scrolled = layout.xs[firstInView] - offset;
    picture.setAttribute("width", String(layout.width));
    picture.setAttribute("height", String(layout.height));
    const behind = [hatching(), folds(timeline, layout), backdrop(layout), axis(timeline, layout), bars(timeline, layout)];
    picture.replaceChildren(...[...behind, rules, marks(timeline, layout), stages(timeline, layout), pins, cursor].flat());
    lanes.replaceChildren(...[...layout.lanes.values()].map((it) => html("div", { style: `height: ${it.height}px` }, it.title)));
    cursor.replaceChildren();
    drawPins();
  }

  return {
    element: html("div", { class: "chart" }, lanes, scroller, tip),
    fit() {
      if (scroller.clientWidth !== room) {
        room = scroller.clientWidth;
        draw();
      }
      scroller.scrollLeft = scrolled;
    },
    /** @param {number} row */
    reveal(row) {
      point(row);
      scroller.scrollLeft = layout.xs[row] - room / 2;
    },
    /**
     * Numbers the rows that show a finding, and brings as many as fit into view.
     * @param {Finding} finding
     * @param {number[]} rows
     */
    blame(finding, rows) {
      const tone = finding.level === "warning" ? "doubtful" : "bad";
      for (const group of [rules, pins]) group.setAttribute("class", `blame ${tone}`);
      drawPins = () => {
        rules.replaceChildren(...rows.map((row) => upright(layout, layout.xs[row], HEAD)));
        pins.replaceChildren(...flags(layout, finding.check, rows));
      };
      drawPins();
      const [first, last] = [layout.xs[rows[0]] ?? 0, layout.xs[rows.at(-1) ?? 0]];
      scroller.scrollLeft = Math.max((first + last - room) / 2, last + 160 - room);
    },
  };
}

export function legend() {
  const entries = Object.entries(MARKS).map(([name, [outline, meaning]]) => {
    const y = { request: 14, reply: 1 }[name] ?? 8;
    const symbol = svg("path", { class: `mark ${name}`, d: `M7 ${y}${outline}` });
    return html("span", {}, svg("svg", { width: 14, height: 16 }, symbol), meaning);
  });
  return html("p", { class: "legend" }, entries, html("span", {}, "Pauses are not to scale, and hatching stands for events that are left out."));
}

/**
 * @param {HTMLElement} tip
 * @param {Timeline} timeline
 * @param {number} index
 * @param {MouseEvent} event
 */
function explain(tip, { rows, bars: spans }, index, event) {
  const { ms, actor, text, bar: id } = rows[index];
  const bar = spans.find((span) => span.id === id);
  const context = [instant(ms), actor === "fold" ? "left out" : actor, bar && `${bar.label}: ${bar.lasted}`];
  tip.replaceChildren(html("small", {}, context.filter(Boolean).join(" · ")), text);
  tip.hidden = false;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${event.clientY + 18}px`;
}

/**
 * @param {Layout} layout
 * @param {number} x
 * @param {number} top
 */
const upright = (layout, x, top) => svg("line", { x1: x, x2: x, y1: top, y2: floor(layout) });

/** @param {Layout} layout */
const floor = (layout) => [...layout.lanes.values()].reduce((y, lane) => y + lane.height, HEAD);

/** @param {Layout} layout */
function backdrop(layout) {
  const pauses = layout.pauses.flatMap(({ left, right, ms }) => {
    const band = { class: "idle", x: left, y: HEAD, width: right - left, height: floor(layout) - HEAD };
    const label = svg("text", { class: "pause", x: (left + right) / 2, y: floor(layout) + 14 }, roughly(ms));
    return ms >= IDLE_MS ? [svg("rect", band), label] : [label];
  });
  const borders = [...[...layout.lanes.values()].map((lane) => lane.top), floor(layout)];
  return [...pauses, ...borders.map((y) => svg("line", { class: "border", x2: layout.width, y1: y, y2: y }))];
}

/**
 * The time of each event that follows a pause, as far as there is room.
 * @param {Timeline} timeline
 * @param {Layout} layout
 */
function axis({ rows }, { xs, width }) {
  let free = 0;
  return rows.flatMap(({ ms, actor }, index) => {
    const [x, text] = [xs[index], instant(ms)];
    const follows = index === 0 || ms - rows[index - 1].ms >= 50;
    if (actor === "fold" || !follows || x < free || x + text.length * LETTER > width) return [];
    free = x + text.length * LETTER + 16;
    const line = svg("line", { x1: x, x2: x, y1: 5, y2: 18 });
    return svg("g", { class: "tick" }, line, svg("text", { x: x + 4, y: 15 }, text));
  });
}

/**
 * @param {Timeline} timeline
 * @param {Layout} layout
 */
function bars(timeline, layout) {
  return timeline.bars.flatMap(({ id, lane, tone }) => {
    const item = layout.bars.get(id);
    if (!item) return [];
    const box = { x: item.left, y: item.y - BAR / 2, width: Math.max(2, item.right - item.left), height: BAR, rx: 3 };
    const label = svg("text", { x: item.labelAt, y: item.y + 4 }, item.label);
    return svg("g", { class: `bar ${tone}`, "data-lane": lane }, svg("rect", box), label);
  });
}

/**
 * @param {Timeline} timeline
 * @param {Layout} layout
 */
function marks({ rows }, { xs, ys, captions }) {
  return rows.flatMap(({ mark }, index) => {
    if (!(mark in MARKS)) return [];
    const symbol = svg("path", { class: `mark ${mark}`, d: `M${xs[index]} ${ys[index]}${MARKS[mark][0]}` });
    const caption = captions.get(index);
    if (!caption?.label) return symbol;
    return [symbol, svg("text", { class: `caption ${mark}`, x: caption.labelAt, y: ys[index] + 4 }, caption.label)];
  });
}

/**
 * @param {Timeline} timeline
 * @param {Layout} layout
 */
function folds({ rows }, layout) {
  return rows.flatMap(({ actor, text, ms }, index) => {
    if (actor !== "fold") return [];
    const [x, height] = [layout.xs[index], floor(layout) - HEAD];
    const count = `${Number.parseInt(text).toLocaleString("en")} left out`;
    const lasted = roughly((rows[index + 1]?.ms ?? ms) - (rows[index - 1]?.ms ?? ms));
    const box = svg("rect", { x: x - FOLD_WIDTH / 2, y: HEAD, width: FOLD_WIDTH, height });
    const lines = [lasted, count].map((line, place) => svg("text", { x, y: floor(layout) + 14 * (place + 1) }, line));
    return svg("g", { class: "fold" }, box, lines);
  });
}

function hatching() {
  const tile = { id: "hatching", width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("pattern", tile, svg("rect", { width: 2, height: 7 }));
}

/**
 * @param {Timeline} timeline
 * @param {Layout} layout
 */
function stages({ rows }, layout) {
  let free = 0;
  return rows.flatMap(({ mark, text }, index) => {
    if (mark !== "stage") return [];
    const [x, needed] = [layout.xs[index], text.length * LETTER + 8];
    const left = x + needed <= layout.width ? x + 4 : x - needed + 2;
    const label = left >= free && svg("text", { x: left, y: 33 }, text);
    if (label) free = left + needed;
    return svg("g", { class: "stage" }, upright(layout, x, label ? 23 : HEAD), label);
  });
}

/**
 * A numbered pin for each row, moved aside where they would overlap, and the check's name beside the last.
 * @param {Layout} layout
 * @param {string} check
 * @param {number[]} rows
 */
function flags({ xs, ys, width }, check, rows) {
  let x = -Infinity;
  const y = HEAD - 12;
  const pins = rows.map((row, place) => {
    x = Math.max(xs[row], x + 17);
    return svg(
      "g",
      { class: "pin" },
      svg("line", { x1: x, y1: y, x2: xs[row], y2: HEAD }),
      svg("circle", { cx: x, cy: y, r: 8 }),
      svg("circle", { cx: xs[row], cy: ys[row], r: 2.5 }),
      svg("text", { x, y: y + 4 }, String(place + 1)),
    );
  });
  if (rows.length === 0) return pins;
  const needed = check.length * LETTER + 14;
  const left = x + needed < width ? x + 14 : xs[rows[0]] - needed;
  return [...pins, svg("text", { class: "check", x: Math.max(0, left), y: y + 4 }, check)];
}
