// The first view: the problems, the client's profile, and every run with the filters that the address names.

import { readAddress, setFilter } from "./address.js";
import { STATUSES, nameOf, runsIn } from "./data.js";
import { groups, html, plural, roughly } from "./dom.js";
import { matrix } from "./matrix.js";
import { problemList } from "./problems.js";
import { glossary } from "./terms.js";
/** @import { Outcome, Report } from "./data.js" */

/** Each menu of filters, with the values that an outcome has for it. @type {Record<string, (it: Outcome) => string[]>} */
const MENUS = {
  transport: ({ run }) => [run.transport],
  revision: ({ run }) => [run.revision],
  check: ({ run }) => run.findings.map(({ check }) => check),
  level: ({ run }) => run.findings.map(({ level }) => level),
};

/**
 * `update` applies the address's filters.
 * @param {Report} report
 */
export function overview(report) {
  const { outcomes, problems } = report;
  const [found, count] = [html("div"), html("p", { class: "faint", role: "status" })];
  /** @type {string | undefined} */
  let applied;
  const update = () => {
    const address = readAddress();
    // The same filters keep the same elements, and with them the focus.
    if (String(address) === applied) return;
    applied = String(address);
    controls.show(address);
    const shown = outcomes.filter(matcher(address));
    found.replaceChildren(shown.length > 0 ? matrix(report, shown) : "");
    const isAll = shown.length === outcomes.length;
    count.textContent = isAll ? "" : shown.length > 0 ? `Showing ${plural(runsIn(shown), "run")}.` : "No run matches.";
  };
  const controls = filters(outcomes, update);
  const scenarios = groups(outcomes, ({ run }) => run.scenario).size;
  const size = `${plural(runsIn(outcomes), "run")} of ${plural(scenarios, "scenario")}`;
  const element = html(
    "div",
    {},
    html("h1", { tabindex: -1 }, "mcp-chaos", html("span", { class: "faint" }, report.client)),
    html("p", { class: "faint" }, `${size} · ${roughly(report.virtual_ms)} of virtual time`),
    report.notices.map((notice) => html("p", { class: "card warning" }, notice)),
    html("h2", {}, problems.length > 0 ? `${plural(problems.length, "problem")}, the most harmful first` : "No run failed"),
    problemList(problems),
    profile(report),
    settings(report),
    html("h2", {}, "Runs"),
    controls.element,
    count,
    found,
    glossary(report),
  );
  return { element, update };
}

/**
 * @param {URLSearchParams} address
 * @returns {(outcome: Outcome) => boolean}
 */
function matcher(address) {
  const terms = (address.get("q") ?? "").toLowerCase().split(/\s+/);
  const [status, check, level] = ["status", "check", "level"].map((name) => address.get(name));
  return (outcome) => {
    const { run, about, problems } = outcome;
    const findings = run.findings.flatMap(({ rule_id: id, message }) => [id, message]);
    const texts = [nameOf(run), run.id, about, run.reason, ...findings, ...problems.map(({ title }) => title)];
    const words = texts.join(" ").toLowerCase();
    const isOneFinding = () => run.findings.some((it) => it.check === check && it.level === level);
    return (
      terms.every((term) => words.includes(term)) &&
      (!status || hasStatus(outcome, status)) &&
      Object.entries(MENUS).every(([name, of]) => !address.get(name) || of(outcome).includes(address.get(name) ?? "")) &&
      (!check || !level || isOneFinding())
    );
  };
}

/**
 * A run that stayed dead or had a warning still counts under its verdict, as it does in the terminal.
 * @param {Outcome} outcome
 * @param {string} status
 */
function hasStatus({ run, status: own }, status) {
  if (status === "dead") return run.survived === false;
  if (status === "warning") return run.verdict === "pass" && run.findings.length > 0;
  return status === (own === "known" ? own : run.verdict);
}

/**
 * A button for each status that occurs, a menu for each other filter, and a search box.
 * @param {Outcome[]} outcomes
 * @param {() => void} update
 */
function filters(outcomes, update) {
  const choose = (/** @type {string} */ name, /** @type {string} */ value) => {
    setFilter(name, value);
    update();
  };
  const buttons = Object.entries(STATUSES).flatMap(([status, [symbol, name]]) => {
    const count = runsIn(outcomes.filter((outcome) => hasStatus(outcome, status)));
    const click = () => choose("status", readAddress().get("status") === status ? "" : status);
    const attributes = { class: `badge ${status}`, value: status, click };
    return count > 0 ? html("button", attributes, `${symbol} ${count.toLocaleString("en")} ${name}`) : [];
  });
  const menus = Object.entries(MENUS).map(([name, of]) => {
    const options = [...new Set(outcomes.flatMap(of))].toSorted().map((value) => html("option", {}, value));
    const change = (/** @type {{target: HTMLSelectElement}} */ { target }) => choose(name, target.value);
    return html("select", { name, "aria-label": name, change }, html("option", { value: "" }, `Any ${name}`), options);
  });
  const label = "Search names, rules and messages";
  const input = (/** @type {{target: HTMLInputElement}} */ { target }) => choose("q", target.value);
  const search = html("input", { type: "search", name: "q", placeholder: label, "aria-label": label, input });
  return {
    element: html("div", {}, html("nav", { "aria-label": "Status" }, buttons), html("search", {}, menus, search)),
    /** @param {URLSearchParams} address */
    show(address) {
      for (const button of buttons) button.setAttribute("aria-pressed", String(button.value === address.get("status")));
      for (const control of [...menus, search]) {
        const value = address.get(control.name) ?? "";
        if (control.value === value) continue;
        // A link from an earlier report may name a value that this one lacks.
        const isMissing = control instanceof HTMLSelectElement && ![...control.options].some((it) => it.value === value);
        if (isMissing) control.append(html("option", {}, value));
        control.value = value;
      }
    },
  };
}

/** @param {Report} report */
function profile({ profile: { head, rows } }) {
  if (rows.length === 0) return [];
  const line = (/** @type {string[]} */ [label, ...cells]) => {
    return html("tr", {}, html("th", { scope: "row" }, label), cells.map((cell) => html("td", {}, cell)));
  };
  const titles = html("tr", {}, head.map((title) => html("th", { scope: "col" }, title)));
  const table = html("table", {}, titles, rows.map(line));
  return [html("h2", {}, "The client, as measured"), html("div", { class: "profile", tabindex: 0 }, table)];
}

/** @param {Report} report */
function settings({ settings }) {
  if (settings.length === 0) return [];
  const lines = settings.map((line) => html("li", {}, html("code", {}, line)));
  return html("details", {}, html("summary", {}, "The settings that were tested"), html("ul", {}, lines));
}
