// The first view: every scenario on every transport, with the worst first.

import { STATUSES, nameOf, rank } from "./data.js";
import { groups, html, plural, roughly } from "./dom.js";
/** @import { Outcome, Report, Run } from "./data.js" */

const TRANSPORTS = ["stdio", "http", "sse"];

/** @param {Run} run */
const columnOf = (run) => `${TRANSPORTS.indexOf(run.transport)} ${run.revision}`;

/** @param {Outcome[]} outcomes */
const runsIn = (outcomes) => outcomes.reduce((sum, outcome) => sum + outcome.count, 0);

/** @param {Run} run */
function headline({ findings: [first], reason, survived }) {
  if (reason === null && first) return `${first.rule_id}: ${first.message}`;
  return reason ?? (survived === false ? "the client stayed dead: no call succeeded after the faults" : "");
}

/**
 * A link to an outcome's run.
 * @param {Outcome} outcome
 * @param {string} text
 */
export function badge({ id, run, status }, text) {
  const [symbol, name] = STATUSES[status];
  const title = [name, headline(run)].filter(Boolean).join(" · ");
  return html("a", { class: `badge ${status}`, href: `#${id}`, title }, `${symbol} ${text}`.trim());
}

/** @param {Report} report */
export function overview(report) {
  const { outcomes } = report;
  const columns = [...groups(outcomes, ({ run }) => columnOf(run))].toSorted(([a], [b]) => a.localeCompare(b));
  const worstFirst = outcomes.toSorted((a, b) => rank(a) - rank(b));
  const rows = [...groups(worstFirst, ({ run }) => nameOf(run)).values()].map((own) => {
    const about = report.scenarios[own[0].run.scenario]?.about ?? "";
    const words = [nameOf(own[0].run), about, ...own.map(({ run }) => headline(run))].join(" ").toLowerCase();
    return { own, words, element: matrixRow(own, about, columns.map(([key]) => key)) };
  });
  const nothing = html("p", { class: "faint", hidden: rows.length > 0 }, "No scenario matches.");
  const controls = filters(outcomes, (status, terms) => {
    for (const { own, words, element } of rows) {
      const hasStatus = status === null || own.some((outcome) => outcome.status === status);
      element.hidden = !(hasStatus && terms.every((term) => words.includes(term)));
    }
    nothing.hidden = rows.some(({ element }) => !element.hidden);
  });

  const titles = columns.map(([, [{ run }]]) => html("th", {}, run.transport, html("small", {}, run.revision)));
  const scenarios = groups(outcomes, ({ run }) => run.scenario).size;
  const size = `${plural(runsIn(outcomes), "run")} of ${plural(scenarios, "scenario")}`;
  const notices = report.stale.map((entry) => `${entry} no longer fails; remove it from the baseline.`);
  if (report.interrupted) notices.unshift("The command was interrupted, so some runs were not made.");
  return html(
    "div",
    {},
    html("h1", {}, "mcp-chaos", html("span", { class: "faint" }, report.client)),
    html("p", { class: "faint" }, `${size} · ${roughly(report.virtual_ms)} of virtual time`),
    notices.map((notice) => html("p", { class: "card warning" }, notice)),
    controls,
    html(
      "table",
      { class: "matrix" },
      html("thead", {}, html("tr", {}, html("th", {}, "Scenario"), titles)),
      html("tbody", {}, rows.map(({ element }) => element)),
    ),
    nothing,
  );
}

/**
 * @param {Outcome[]} own One scenario's outcomes, the worst first.
 * @param {string} about
 * @param {string[]} columns
 */
function matrixRow(own, about, columns) {
  const [{ id, run, status }] = own;
  const cells = columns.map((column) => {
    const here = own.filter((outcome) => columnOf(outcome.run) === column);
    return html("td", {}, here.map((outcome) => badge(outcome, runsIn(here) > 1 ? String(outcome.count) : "")));
  });
  const note = html("small", { class: status, title: about }, headline(run) || about);
  return html("tr", {}, html("th", { scope: "row" }, html("a", { href: `#${id}` }, nameOf(run)), note), cells);
}

/**
 * A search box, and a button for each status that occurs.
 * @param {Outcome[]} outcomes
 * @param {(status: string | null, terms: string[]) => void} apply
 */
function filters(outcomes, apply) {
  /** @type {string | null} */
  let chosen = null;
  const update = () => {
    for (const button of buttons) button.setAttribute("aria-pressed", String(button.value === chosen));
    apply(chosen, search.value.toLowerCase().split(/\s+/));
  };
  const label = "Filter by name, check or message";
  const search = html("input", { type: "search", placeholder: label, "aria-label": label, input: update });
  const buttons = Object.entries(STATUSES).flatMap(([status, [symbol, name]]) => {
    const count = runsIn(outcomes.filter((outcome) => outcome.status === status));
    const click = () => {
      chosen = chosen === status ? null : status;
      update();
    };
    const attributes = { class: `badge ${status}`, value: status, "aria-pressed": "false", click };
    return count > 0 ? html("button", attributes, `${symbol} ${count.toLocaleString("en")} ${name}`) : [];
  });
  return html("nav", {}, buttons, search);
}
