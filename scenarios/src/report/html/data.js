// The data that `mod.rs` and `timeline.rs` put in the page.

/**
 * @typedef {{virtual_ms: number, actor: string, text: string}} Evidence
 * @typedef {{rule_id: string, check: string, level: string, message: string, rule?: string, repeats?: number,
 *   events: Evidence[]}} Finding
 * @typedef {{scenario: string, variant: string | null, transport: string, revision: string, verdict: string,
 *   reason: string | null, virtual_ms: number, findings: Finding[], known?: boolean, replay: string,
 *   history?: string, survived: boolean | null, recovery_ms: number | null, attempts: number,
 *   rules: Obligations[]}} Run
 * @typedef {{rule_id: string, met: number, broken: number, excused: {reason: string, count: number}[]}} Obligations
 */

/**
 * The runs that differ only in their seed and ended in the same way. `run` has the lowest seed.
 * @typedef {{id: number, run: Run, count: number, seeds: string[], status: Status}} Outcome
 * @typedef {"fail" | "inconclusive" | "known" | "dead" | "warning" | "pass" | "skip"} Status
 * @typedef {{client: string, interrupted: boolean, stale: string[], virtual_ms: number, outcomes: Outcome[],
 *   scenarios: Record<string, {about: string, sources: string[]}>}} Report
 */

/**
 * A row is an event, or with the actor "fold" a stretch of them that is left out.
 * @typedef {{ms: number, actor: string, text: string, mark: string, bar: number | null}} Row
 * @typedef {{id: number, lane: string, from: number, to: number, label: string, tone: string,
 *   lasted: string}} Bar
 * @typedef {{rows: Row[], bars: Bar[], evidence: number[][], events: number}} Timeline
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
  for (const [id, outcome] of report.outcomes.entries()) {
    Object.assign(outcome, { id, status: statusOf(outcome.run) });
  }
  return report;
}

/**
 * @param {Outcome} outcome
 * @returns {Timeline | null}
 */
export function readTimeline(outcome) {
  /** @type {{rows: any[][], bars: any[][], evidence: number[][], events: number} | null} */
  const packed = embedded(`timeline-${outcome.id}`);
  if (!packed?.rows.length) return null;
  const rows = packed.rows.map(([ms, actor, text, mark, bar]) => ({ ms, actor, text, mark, bar }));
  const bars = packed.bars.map(([id, lane, from, to, label, tone, lasted]) => {
    return { id, lane, from, to, label, tone, lasted };
  });
  return { ...packed, rows, bars };
}
