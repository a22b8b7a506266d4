// Lists of events: the few that show a finding, and all those of a run.

import { html, instant, plural } from "./dom.js";
/** @import { Finding, Row, Timeline } from "./data.js" */

/** @param {number} place */
const numbered = (place) => html("span", { class: "number" }, String(place + 1));

/**
 * @param {Pick<Row, "ms" | "actor" | "text">} event
 * @param {HTMLElement} [lead]
 */
function eventRow({ ms, actor, text }, lead) {
  const cells = [lead, instant(ms), actor === "fold" ? "left out" : actor, text];
  return html("tr", { "data-actor": actor }, cells.map((cell) => html("td", {}, cell)));
}

/** @param {Finding} finding */
export function evidenceTable({ events }) {
  const rows = events.map(({ virtual_ms: ms, actor, text }, place) => eventRow({ ms, actor, text }, numbered(place)));
  return html("table", { class: "events" }, rows);
}

/**
 * The row of a fold, with a button that shows and hides its first events.
 * @param {Row} row
 * @param {() => Pick<Row, "ms" | "actor" | "text">[]} read
 */
function foldRow(row, read) {
  /** @type {HTMLElement[]} */
  let inner = [];
  const click = () => {
    for (const each of inner) each.remove();
    inner = inner.length > 0 ? [] : opened(row, read());
    line.after(...inner);
    button.setAttribute("aria-expanded", String(inner.length > 0));
    button.textContent = inner.length > 0 ? "Hide" : "Show";
  };
  const button = html("button", { "aria-expanded": "false", click }, "Show");
  const line = eventRow(row);
  line.cells[3].append(" ", button);
  return line;
}

/**
 * @param {Row} fold
 * @param {Pick<Row, "ms" | "actor" | "text">[]} events
 */
function opened(fold, events) {
  const rest = Number.parseInt(fold.text) - events.length;
  const text = `${plural(rest, "event")} that only the history has`;
  const all = rest > 0 ? [...events, { ms: events.at(-1)?.ms ?? fold.ms, actor: "fold", text }] : events;
  return all.map((event) => Object.assign(eventRow(event), { className: "unfolded" }));
}

/**
 * @param {Timeline} timeline
 * @param {string | undefined} file
 * @param {(row: number) => void} choose Called when the reader clicks on an event.
 */
export function eventList({ rows, events, folded }, file, choose) {
  const lines = rows.map((row, index) => (row.actor === "fold" ? foldRow(row, () => folded(index)) : eventRow(row)));
  const highlight = (/** @type {number} */ row) => {
    for (const [index, line] of lines.entries()) line.classList.toggle("chosen", index === row);
  };
  for (const [index, line] of lines.entries()) {
    line.addEventListener("click", () => {
      highlight(index);
      choose(index);
    });
  }
  const shown = rows.filter((row) => row.actor !== "fold").length;
  const title = shown < events ? `${shown} of ${events.toLocaleString("en")}` : shown;
  const link = file && html("a", { href: file.split("/").map(encodeURIComponent).join("/") }, file);
  const command = html("code", {}, "mcp-chaos timeline --all");
  const whole = link && html("p", { class: "faint" }, command, " prints all of ", link);
  const list = html("div", { class: "list", tabindex: 0 }, html("table", { class: "events" }, lines));
  const element = html("details", { open: true }, html("summary", {}, `Messages and events (${title})`), list, whole);
  const scrollTo = (/** @type {number} */ row) => {
    list.scrollTop = lines[row].offsetTop - list.clientHeight / 2;
  };
  return {
    element,
    reveal(/** @type {number} */ row) {
      element.open = true;
      highlight(row);
      lines[row].querySelector("button[aria-expanded=false]")?.dispatchEvent(new Event("click"));
      scrollTo(row);
      list.scrollIntoView({ block: "nearest" });
    },
    blame(/** @type {number[]} */ blamed) {
      for (const [index, line] of lines.entries()) {
        const place = blamed.indexOf(index);
        line.cells[0].replaceChildren(place < 0 ? "" : numbered(place));
      }
      scrollTo(blamed.at(-1) ?? 0);
    },
  };
}
