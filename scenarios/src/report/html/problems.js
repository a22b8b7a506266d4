// The list of problems, and the view of one.

import { addressOf } from "./address.js";
import { nameOf } from "./data.js";
import { groups, html, plural, prose, replayLine, webLink } from "./dom.js";
import { evidenceTable } from "./events.js";
import { matrix } from "./matrix.js";
import { LEVELS, glossary, levelTag, ruleName } from "./terms.js";
/** @import { Problem, Report } from "./data.js" */

/** @param {Problem} problem */
export const problemLink = ({ id, title }) => html("a", { href: addressOf({ problem: id }) }, title);

/** @param {Problem} problem */
const extentOf = ({ runs, transports, known }) => `${plural(runs, "run")} on ${transports.join(", ")}${known ? ", known" : ""}`;

/** @param {Problem[]} problems */
export function problemList(problems) {
  return [...groups(problems, ({ harm }) => harm)].flatMap(([harm, alike]) => {
    const items = alike.map((problem) => {
      const facts = html("span", { class: "faint" }, levelTag(problem.level), extentOf(problem));
      const example = html("small", {}, problem.finding.message);
      const attributes = { class: problem.known ? "known" : "fail", value: problem.number };
      return html("li", attributes, html("div", {}, problemLink(problem), facts), example);
    });
    return [html("h3", {}, harm), html("ol", { class: "problems" }, items)];
  });
}

/**
 * @param {Report} report
 * @param {Problem} problem
 */
export function problemView(report, problem) {
  const { finding, expected, mend, level } = problem;
  const outcomes = problem.outcomes.map((place) => report.outcomes[place]);
  const [{ run, about }] = outcomes;
  const example = html("a", { href: addressOf({ run: run.id }) }, `${nameOf(run)} on ${run.transport} ${run.revision}`);
  const also = problem.also.flatMap((id, place) => [place > 0 && ", ", ruleName(report, id)]);
  const isOwn = finding.check === "expect";
  /** @type {[string, import("./dom.js").Child[] | false | undefined][]} */
  const facts = [
    ["The fault", finding.fault && prose(finding.fault.text)],
    ["What happened", [finding.message, evidenceTable(finding)]],
    ["What should happen", prose(isOwn ? about : expected)],
    ["The usual fix", !isOwn && mend !== "" && prose(mend)],
    ["Level", [LEVELS[level], " ", finding.rule && webLink(finding.rule)]],
    ["Rule", [ruleName(report, problem.rule_id), also.length > 0 && ", and as a consequence ", ...also]],
    ["Smallest example", [example, " has the timeline."]],
    ["Bug report", [html("a", { href: problem.report }, problem.report), " is Markdown for the client's tracker."]],
  ];
  const entries = facts.flatMap(([term, text]) => (text ? [html("dt", {}, term), html("dd", {}, text)] : []));
  return html(
    "div",
    {},
    html("h1", { tabindex: -1 }, problem.title, levelTag(level)),
    html("p", { class: "faint" }, `${report.client} · ${problem.harm} · ${extentOf(problem)}`),
    html("dl", { class: "card fail facts" }, entries),
    run.replay !== "" && replayLine(run.replay),
    html("h2", {}, "Its runs"),
    matrix(report, outcomes),
    glossary(report),
  );
}
