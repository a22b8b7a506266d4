// Scenarios by transport and revision, with the worst first.

import { addressOf } from "./address.js";
import { STATUSES, headline, nameOf, rank, runsIn } from "./data.js";
import { groups, html } from "./dom.js";
/** @import { Outcome, Report, Run } from "./data.js" */

const TRANSPORTS = ["stdio", "http", "sse"];

/** @param {Run} run */
const columnOf = (run) => `${TRANSPORTS.indexOf(run.transport)} ${run.revision}`;

/**
 * A link to an outcome's run.
 * @param {Outcome} outcome
 * @param {string} text
 */
export function badge({ run, status }, text) {
  const [symbol, name] = STATUSES[status];
  const title = [name, headline(run)].filter(Boolean).join(" · ");
  const label = `${nameOf(run)} on ${run.transport} ${run.revision}: ${name}`;
  const attributes = { class: `badge ${status}`, href: addressOf({ run: run.id }), title, "aria-label": label };
  return html("a", attributes, `${symbol} ${text}`.trim());
}

/**
 * @param {Report} report Its outcomes decide the columns.
 * @param {Outcome[]} outcomes
 */
export function matrix(report, outcomes) {
  const columns = [...groups(report.outcomes, ({ run }) => columnOf(run))].toSorted(([a], [b]) => a.localeCompare(b));
  const worstFirst = outcomes.toSorted((a, b) => rank(a) - rank(b));
  const rows = [...groups(worstFirst, ({ run }) => nameOf(run)).values()].map((own) => {
    return matrixRow(own, own[0].about, columns.map(([key]) => key));
  });
  const titles = columns.map(([, [{ run }]]) => {
    // On a narrow screen the year gets a line of its own.
    const date = [run.revision.slice(0, 5), run.revision.slice(5)].map((part) => html("span", {}, part));
    return html("th", { scope: "col" }, run.transport, html("small", {}, date));
  });
  const head = html("thead", {}, html("tr", {}, html("th", { scope: "col" }, "Scenario"), titles));
  return html("table", { class: "matrix" }, head, html("tbody", {}, rows));
}

/**
 * @param {Outcome[]} own One scenario's outcomes, the worst first.
 * @param {string} about
 * @param {string[]} columns
 */
function matrixRow(own, about, columns) {
  const [{ run, status }] = own;
  const cells = columns.map((column) => {
    const here = own.filter((outcome) => columnOf(outcome.run) === column);
    return html("td", {}, here.map((outcome) => badge(outcome, runsIn(here) > 1 ? String(outcome.count) : "")));
  });
  const note = html("small", { class: status, title: about }, headline(run) || about);
  const name = html("a", { href: addressOf({ run: run.id }) }, nameOf(run));
  return html("tr", {}, html("th", { scope: "row" }, name, note), cells);
}
