// The part of the page's address after `#`. It holds the view and the filters, so that a link or a reload keeps them.
//
// `#run=ID` is a run, `#problem=ID` a problem, and `#transport=http&q=crash` the overview with its filters.

export function readAddress() {
  const text = location.hash.slice(1);
  // An id alone names a run.
  return new URLSearchParams(text === "" || text.includes("=") ? text : `run=${text}`);
}

/** @param {Record<string, string> | URLSearchParams} members */
export const addressOf = (members) => `#${new URLSearchParams(members)}`;

/**
 * Changes one filter in the address, and adds nothing to the browser's history.
 * @param {string} name
 * @param {string} value Empty for none.
 */
export function setFilter(name, value) {
  const address = readAddress();
  if (value) address.set(name, value);
  else address.delete(name);
  history.replaceState(history.state, "", addressOf(address));
}
