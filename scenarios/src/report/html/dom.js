// Elements and words. Text reaches the page only as text nodes, never as markup.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | boolean | ((event: any) => void)>} Attributes
 */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of its name.
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * A link if `url` is on the web, and otherwise only the text.
 * @param {string} url
 */
export function webLink(url, text = url) {
  const isWeb = /^https?:\/\//.test(url);
  return isWeb ? html("a", { href: url, target: "_blank", rel: "noreferrer" }, text) : html("span", {}, url);
}

/**
 * A sentence in which backticks enclose code.
 * @param {string} text
 */
export const prose = (text) => text.split("`").map((part, place) => (place % 2 ? html("code", {}, part) : part));

/** @param {string} command */
export function replayLine(command) {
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
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 */
export function groups(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!found.get(key)?.push(item)) found.set(key, [item]);
  }
  return found;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * An instant of a run: `0:02:05.250`.
 * @param {number} ms
 */
export function instant(ms) {
  return `${Math.floor(ms / 3_600_000)}:${new Date(ms % 3_600_000).toISOString().slice(14, 23)}`;
}

/**
 * A length of time in one unit: `250ms`, `1.5s`, `12m`, `63h`.
 * @param {number} ms
 */
export function roughly(ms) {
  const units = Object.entries({ h: 3_600_000, m: 60_000, s: 1000 });
  const [unit, size] = units.find(([, each]) => ms >= each) ?? ["ms", 1];
  return (ms / size).toLocaleString("en", { maximumFractionDigits: ms < 10 * size ? 1 : 0 }) + unit;
}
