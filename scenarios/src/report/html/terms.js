// What the report's words mean: where they are used, and in a list at the foot of each view.

import { html } from "./dom.js";
/** @import { Report } from "./data.js" */

/** @type {Record<string, string>} */
export const LEVELS = {
  must: "It breaks a MUST of the specification.",
  should: "It breaks a SHOULD of the specification.",
  practice: "The specification does not forbid it, but it harms applications.",
  warning: "Worth knowing. It fails no run.",
};

const WORDS = {
  run: "One scenario on one transport and revision, with one seed.",
  "stayed dead": "No call succeeded once the faults were over. That fails only a client that claims to reconnect.",
  inconclusive: "The run did not test what it set out to, so it is neither a pass nor a failure.",
  known: "The baseline lists this failure.",
  "http, sse": "Streamable HTTP, and the older HTTP+SSE.",
  "#3": "The application's third operation: a connect, a call, a look at the tools or a close.",
  x5: "The fifth message or HTTP request from the client, with all that answers it.",
  "->, <-": "From the client, and from the server.",
  "echo, sleep, charge": "The server's tools. Only charge has a side effect.",
  "cut, stall": "The server ends a process, stream or socket; it stops answering or reading.",
  "override, corrupt, reshape": "The server replaces a reply; damages it; sends it intact but oddly framed.",
  "inject, mutate": "The server sends something unasked; it changes its sessions, tokens or tools.",
  "backoff, parked": "The client waits before its next attempt; it has used up its quick retries, and tries seldom.",
};

/** @param {string} level */
export const levelTag = (level) => html("abbr", { class: "level", title: LEVELS[level] ?? "" }, level);

/**
 * @param {Report} report
 * @param {string} id
 */
export function ruleName({ terms }, id) {
  const [check] = id.split("/");
  const expected = Object.hasOwn(terms.rules, id) ? terms.rules[id][1] : terms.checks[check];
  return html("abbr", { title: expected ?? "" }, id);
}

/** @param {Report} report */
export function glossary({ terms }) {
  const parts = Object.entries({ Levels: LEVELS, Checks: terms.checks, "Runs and events": WORDS });
  const lists = parts.flatMap(([title, words]) => {
    const entries = Object.entries(words).flatMap(([word, meaning]) => [html("dt", {}, word), html("dd", {}, meaning)]);
    return [html("h3", {}, title), html("dl", {}, entries)];
  });
  return html("details", { class: "glossary" }, html("summary", {}, "What the words mean"), lists);
}
