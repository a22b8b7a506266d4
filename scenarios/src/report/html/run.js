// The view of one run: its findings, its timeline, its events and how to replay it.

import { chart, legend } from "./chart.js";
import { STATUSES, nameOf, readTimeline } from "./data.js";
import { html, instant, plural, roughly, webLink } from "./dom.js";
import { badge } from "./matrix.js";
/** @import { Finding, Outcome, Report, Row, Timeline } from "./data.js" */

/** The width of the lanes' titles and of the chart's frame. */
const BESIDE_CHART = 110;

/**
 * Fills `main`, whose width the timeline needs.
 * @param {HTMLElement} main
 * @param {Report} report
 * @param {Outcome} outcome
 */
export function showRun(main, report, outcome) {
  const { run } = outcome;
  const cards = run.findings.map(card);
  main.replaceChildren(heading(report, outcome), ...cards);
  if (run.reason) main.append(html("p", { class: `card ${outcome.status}` }, run.reason));
  if (run.rules.length > 0) main.append(obligations(run.rules));
  if (run.replay) main.append(replay(run.replay));

  const timeline = readTimeline(outcome);
  if (!timeline) {
    const note = "This page has no room for the timeline. Replay the run with --out to see it.";
    if (run.virtual_ms > 0) main.append(html("p", { class: "faint" }, note));
    return;
  }
  const events = eventList(timeline, run.history, (row) => picture.reveal(row));
  const picture = chart(timeline, main.clientWidth - BESIDE_CHART, events.reveal);
  main.append(html("section", { class: "timeline" }, picture.element, legend()), events.element);

  const select = (/** @type {number} */ index) => {
    for (const [place, each] of cards.entries()) each.classList.toggle("selected", place === index);
    picture.blame(run.findings[index], timeline.evidence[index]);
    events.blame(timeline.evidence[index]);
  };
  for (const [index, each] of cards.entries()) {
    each.addEventListener("focusin", () => select(index));
    for (const [place, line] of each.querySelectorAll("tr").entries()) {
      line.addEventListener("click", () => picture.reveal(timeline.evidence[index][place]));
    }
  }
  if (cards.length > 0) select(0);
}

/**
 * @param {Report} report
 * @param {Outcome} outcome
 */
function heading(report, outcome) {
  const { run, seeds, count, status } = outcome;
  const tabs = report.outcomes.flatMap((other) => {
    if (nameOf(other.run) !== nameOf(run)) return [];
    const tab = badge(other, `${other.run.transport} ${other.run.revision}`);
    if (other === outcome) tab.setAttribute("aria-current", "page");
    return tab;
  });
  const others = `${seeds.slice(1).join(", ")}${count > seeds.length ? ", …" : ""}`;
  const facts = [
    report.client,
    `seed ${seeds[0]}`,
    run.virtual_ms > 0 && `${roughly(run.virtual_ms)} of virtual time`,
    run.virtual_ms > 0 && `${plural(run.attempts, "attempt")} to connect`,
    run.survived !== null && (run.survived ? "survived" : "stayed dead"),
    count > 1 && `${plural(count - 1, "more seed")} like it: ${others}`,
  ];
  const scenario = Object.hasOwn(report.scenarios, run.scenario) ? report.scenarios[run.scenario] : null;
  const sources = scenario?.sources.map((url) => webLink(url, citation(url)));
  return html(
    "header",
    {},
    html("a", { href: "#" }, "← All scenarios"),
    html("h1", {}, nameOf(run), html("span", { class: `verdict ${status}` }, STATUSES[status][1])),
    html("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    scenario && html("p", { class: "about" }, scenario.about, " ", html("span", { class: "sources" }, sources ?? [])),
    html("nav", {}, tabs),
  );
}

/**
 * `python-sdk#812` for a thread on GitHub.
 * @param {string} url
 */
const citation = (url) => url.replace(/^https:\/\/github\.com\/[^/]+\/([^/]+)\/(?:issues|pull)\/(\d+)$/, "$1#$2");

/** @param {import("./data.js").Obligations[]} rules */
function obligations(rules) {
  const rows = rules.map(({ rule_id: id, met, broken, excused }) => {
    const excuses = excused.map(({ reason, count }) => `${count} ${reason}`).join(", ");
    return html("tr", {}, [id, String(met), String(broken), excuses].map((cell) => html("td", {}, cell)));
  });
  const head = html("tr", {}, ["Rule", "Met", "Broken", "Excused"].map((title) => html("th", {}, title)));
  const summary = html("summary", {}, `What was judged: ${plural(rules.length, "rule")}`);
  return html("details", { class: "obligations" }, summary, html("table", {}, head, rows));
}

/** @param {Finding} finding */
function card({ rule_id: id, level, message, rule, repeats, events }) {
  const rows = events.map(({ virtual_ms: ms, actor, text }, place) => {
    return eventRow({ ms, actor, text }, html("span", { class: "number" }, String(place + 1)));
  });
  const more = repeats !== undefined && html("span", { class: "faint" }, ` (and ${repeats} more)`);
  return html(
    "section",
    { class: `card finding ${level === "warning" ? "warning" : "fail"}`, tabindex: 0 },
    html("h2", {}, html("b", {}, id), html("span", { class: "level" }, level), message, more),
    html("table", { class: "events" }, rows),
    rule !== undefined && html("p", {}, "The rule: ", webLink(rule)),
  );
}

/**
 * @param {Pick<Row, "ms" | "actor" | "text">} event
 * @param {HTMLElement} [number]
 */
function eventRow({ ms, actor, text }, number) {
  const cells = [number, instant(ms), actor === "fold" ? "left out" : actor, text];
  return html("tr", { "data-actor": actor }, cells.map((cell) => html("td", {}, cell)));
}

/** @param {string} command */
function replay(command) {
  const code = html("code", {}, command);
  const click = async () => {
    getSelection()?.selectAllChildren(code);
    // A page that is served without TLS has no clipboard.
    const copied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
  };
  const button = html("button", { click }, "Copy");
  return html("p", { class: "replay" }, html("b", {}, "Replay"), code, button);
}

/**
 * @param {Timeline} timeline
 * @param {string | undefined} file
 * @param {(row: number) => void} choose Called when the reader clicks on an event.
 */
function eventList({ rows, events }, file, choose) {
  const lines = rows.map((row) => eventRow(row));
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
  const whole = link && html("p", { class: "faint" }, html("code", {}, "mcp-chaos timeline --all"), " prints all of ", link);
  const list = html("div", { class: "list" }, html("table", { class: "events" }, lines));
  const element = html("details", { open: true }, html("summary", {}, `Messages and events (${title})`), list, whole);
  const scrollTo = (/** @type {number} */ row) => {
    list.scrollTop = lines[row].offsetTop - list.clientHeight / 2;
  };
  return {
    element,
    reveal(/** @type {number} */ row) {
      element.open = true;
      highlight(row);
      scrollTo(row);
      list.scrollIntoView({ block: "nearest" });
    },
    blame(/** @type {number[]} */ blamed) {
      for (const [index, line] of lines.entries()) {
        const place = blamed.indexOf(index);
        line.cells[0].replaceChildren(place < 0 ? "" : html("span", { class: "number" }, String(place + 1)));
      }
      scrollTo(blamed.at(-1) ?? 0);
    },
  };
}
