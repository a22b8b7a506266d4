// The data that `mod.rs` and `timeline.rs` put in the page.

/**
 * @typedef {{virtual_ms: number, actor: string, text: string}} Evidence
 * @typedef {{rule_id: string, check: string, level: string, message: string, rule?: string, repeats?: number,
 *   fault?: {text: string}, events: Evidence[]}} Finding
 * @typedef {{id: string, scenario: string, variant: string | null, transport: string, revision: string, verdict: string,
 *   reason: string | null, virtual_ms: number, findings: Finding[], known?: boolean, replay: string,
 *   history?: string, survived: boolean | null, recovery_ms: number | null, attempts: number,
 *   rules: Obligations[]}} Run
 * @typedef {{rule_id: string, met: number, broken: number, excused: {reason: string, count: number}[]}} Obligations
 */

/**
 * The runs that differ only in their seed and ended in the same way. `run` has the lowest seed.
 * @typedef {{place: number, run: Run, count: number, seeds: string[], status: Status, about: string,
 *   problems: Problem[]}} Outcome
 * @typedef {"fail" | "inconclusive" | "known" | "dead" | "warning" | "pass" | "skip"} Status
 * @typedef {{client: string, settings: string[], notices: string[], virtual_ms: number, outcomes: Outcome[],
 *   problems: Problem[],
 *   scenarios: Record<string, {about: string, sources: string[]}>, profile: {head: string[], rows: string[][]},
 *   terms: {checks: Record<string, string>, rules: Record<string, string[]>, excuses: Record<string, string>}}} Report
 */

/**
 * `outcomes` are places in the report's list. The first is the example, and has `finding`.
 * @typedef {{id: string, number: number, rule_id: string, title: string, harm: string, level: string,
 *   transports: string[], expected: string, mend: string, also: string[], known: boolean, runs: number,
 *   report: string, outcomes: number[], finding: Finding}} Problem
 */

/**
 * A row is an event, or with the actor "fold" a stretch of them that is left out.
 * @typedef {{ms: number, actor: string, text: string, mark: string, bar: number | null}} Row
 * @typedef {{id: number, lane: string, from: number, to: number, label: string, tone: string,
 *   lasted: string}} Bar
 * @typedef {{rows: Row[], bars: Bar[], evidence: number[][], events: number,
 *   folded: (row: number) => Pick<Row, "ms" | "actor" | "text">[]}} Timeline
 */

/** From the worst to the best, each with its symbol and its name. @type {Record<Status, [string, string]>} */
export const STATUSES = {
  fail: ["✕", "failed"],
  inconclusive: ["?", "inconclusive"],
  known: ["✕", "known to fail"],
  dead: ["†", "stayed dead"],
  warning: ["!", "passed with findings"],
  pass: ["✓", "passed"],
  skip: ["–", "skipped"],
};

/** @param {Outcome} outcome */
export const rank = (outcome) => Object.keys(STATUSES).indexOf(outcome.status);

/** @param {Run} run */
export const nameOf = (run) => (run.variant === null ? run.scenario : `${run.scenario}/${run.variant}`);

/** @param {Outcome[]} outcomes */
export const runsIn = (outcomes) => outcomes.reduce((sum, outcome) => sum + outcome.count, 0);

/** @param {Run} run */
export function headline({ findings: [first], reason, survived }) {
  if (reason === null && first) return `${first.rule_id}: ${first.message}`;
  return reason ?? (survived === false ? "the client stayed dead: no call succeeded after the faults" : "");
}

/**
 * The outcome of the run with this id, which ends with its seed.
 * @param {Report} report
 * @param {string} id
 */
export function findRun({ outcomes }, id) {
  const stem = (/** @type {string} */ whole) => whole.slice(0, whole.lastIndexOf(".") + 1);
  return outcomes.find(({ run, seeds }) => stem(run.id) === stem(id) && seeds.includes(id.slice(stem(id).length)));
}

/** @param {string} id */
const embedded = (id) => JSON.parse(document.getElementById(id)?.textContent ?? "null");

/** @param {Run} run */
function statusOf(run) {
  if (run.known) return "known";
  if (run.survived === false && ["pass", "skip"].includes(run.verdict)) return "dead";
  return run.verdict === "pass" && run.findings.length > 0 ? "warning" : run.verdict;
}

/** @returns {Report} */
export function readReport() {
  const report = embedded("index");
  for (const [place, outcome] of report.outcomes.entries()) {
    const about = report.scenarios[outcome.run.scenario]?.about ?? "";
    Object.assign(outcome, { place, about, status: statusOf(outcome.run), problems: [] });
  }
  for (const [place, problem] of report.problems.entries()) {
    problem.number = place + 1;
    for (const own of problem.outcomes) report.outcomes[own].problems.push(problem);
  }
  return report;
}

/**
 * @param {Outcome} outcome
 * @returns {Timeline | null}
 */
export function readTimeline(outcome) {
  /** @type {{rows: any[][], bars: any[][], evidence: number[][], events: number} | null} */
  const packed = embedded(`timeline-${outcome.place}`);
  if (!packed?.rows.length) return null;
  const rows = packed.rows.map(([ms, actor, text, mark, bar]) => ({ ms, actor, text, mark, bar }));
  const bars = packed.bars.map(([id, lane, from, to, label, tone, lasted]) => {
    return { id, lane, from, to, label, tone, lasted };
  });
  const folded = (/** @type {number} */ row) => {
    /** @type {any[][]} */
    const events = embedded(`folded-${outcome.place}`)?.[row] ?? [];
    return events.map(([ms, actor, text]) => ({ ms, actor, text }));
  };
  return { ...packed, rows, bars, folded };
}
