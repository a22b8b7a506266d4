// The view of one run: its findings, its timeline, its events and how to replay it.

import { chart, legend } from "./chart.js";
import { STATUSES, nameOf, readTimeline } from "./data.js";
import { html, plural, replayLine, roughly, webLink } from "./dom.js";
import { eventList, evidenceTable } from "./events.js";
import { badge } from "./matrix.js";
import { problemLink } from "./problems.js";
import { glossary, levelTag, ruleName } from "./terms.js";
/** @import { Finding, Outcome, Report, Run, Timeline } from "./data.js" */

/**
 * @param {Report} report
 * @param {Outcome} outcome
 * @param {string} id That of the run that was asked for, which may have another seed.
 * @returns {{element: HTMLElement, fit?: () => void}}
 */
export function runView(report, outcome, id) {
  const { run, problems } = outcome;
  const cards = run.findings.map((finding) => card(report, finding));
  const timeline = readTimeline(outcome);
  const picture = timeline && explorer(run, timeline, cards);
  const alike = `The run ${id} ended as seed ${outcome.seeds[0]} did, which is shown here.`;
  const noTimeline = "This page does not have the timeline. Replay the run with --out to see it.";
  const element = html(
    "div",
    {},
    heading(report, outcome),
    id !== run.id && html("p", { class: "card warning" }, alike),
    problems.map((problem) => html("p", {}, `Problem ${problem.number}: `, problemLink(problem))),
    cards,
    run.reason && html("p", { class: `card ${outcome.status}` }, run.reason),
    run.rules.length > 0 && obligations(report, run),
    run.replay !== "" && replayLine(run.replay),
    picture?.elements ?? (run.virtual_ms > 0 && html("p", { class: "faint" }, noTimeline)),
    glossary(report),
  );
  return { element, fit: picture?.fit };
}

/**
 * The chart and the list of events, which follow each other and the finding that is selected.
 * @param {Run} run
 * @param {Timeline} timeline
 * @param {HTMLElement[]} cards
 */
function explorer(run, timeline, cards) {
  const events = eventList(timeline, run.history, (row) => picture.reveal(row));
  const picture = chart(timeline, events.reveal);
  const select = (/** @type {number} */ index) => {
    for (const [place, each] of cards.entries()) each.classList.toggle("selected", place === index);
    picture.blame(run.findings[index], timeline.evidence[index]);
    events.blame(timeline.evidence[index]);
  };
  for (const [index, each] of cards.entries()) {
    each.addEventListener("focusin", () => each.classList.contains("selected") || select(index));
    for (const [place, line] of each.querySelectorAll("tr").entries()) {
      line.addEventListener("click", () => picture.reveal(timeline.evidence[index][place]));
    }
  }
  return {
    elements: [html("section", { class: "timeline" }, picture.element, legend()), events.element],
    fit() {
      picture.fit();
      if (cards.length > 0 && !cards.some((each) => each.classList.contains("selected"))) select(0);
    },
  };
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
    html("h1", { tabindex: -1 }, nameOf(run), html("span", { class: `verdict ${status}` }, STATUSES[status][1])),
    html("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    scenario && html("p", { class: "about" }, scenario.about, " ", html("span", { class: "sources" }, sources ?? [])),
    html("nav", { "aria-label": "The scenario's runs" }, tabs),
  );
}

/**
 * `python-sdk#812` for a thread on GitHub.
 * @param {string} url
 */
const citation = (url) => url.replace(/^https:\/\/github\.com\/[^/]+\/([^/]+)\/(?:issues|pull)\/(\d+)$/, "$1#$2");

/**
 * @param {Report} report
 * @param {Run} run
 */
function obligations(report, { rules }) {
  const rows = rules.map(({ rule_id: id, met, broken, excused }) => {
    const excuses = excused.flatMap(({ reason, count }, place) => {
      return [`${place > 0 ? ", " : ""}${count} `, html("abbr", { title: report.terms.excuses[reason] }, reason)];
    });
    return html("tr", {}, [ruleName(report, id), String(met), String(broken), excuses].map((it) => html("td", {}, it)));
  });
  const head = html("tr", {}, ["Rule", "Met", "Broken", "Excused"].map((title) => html("th", {}, title)));
  const summary = html("summary", {}, `What was judged: ${plural(rules.length, "rule")}`);
  return html("details", { class: "obligations" }, summary, html("table", {}, head, rows));
}

/**
 * @param {Report} report
 * @param {Finding} finding
 */
function card(report, finding) {
  const { rule_id: id, level, message, rule, repeats } = finding;
  const more = repeats !== undefined && html("span", { class: "faint" }, ` (and ${repeats} more)`);
  return html(
    "section",
    { class: `card finding ${level === "warning" ? "warning" : "fail"}`, tabindex: 0 },
    html("h2", {}, html("b", {}, ruleName(report, id)), levelTag(level), message, more),
    evidenceTable(finding),
    rule !== undefined && html("p", {}, "The rule: ", webLink(rule)),
  );
}
