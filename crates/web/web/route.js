// The view, as the URL keeps it: `#chips?node=910b-3`.

/** @typedef {{ tab: string, query: URLSearchParams }} Route */

/** @returns {Route} */
export function route() {
  const [tab, query] = location.hash.slice(1).split("?");
  return { tab: tab || (document.body.dataset.home ?? ""), query: new URLSearchParams(query) };
}

/**
 * A link to a tab. Within the current tab, what `changes` does not name is kept.
 * @param {string} tab
 * @param {Record<string, string>} changes an empty value removes its key
 * @returns {string}
 */
export function href(tab, changes) {
  const query = route().tab === tab ? route().query : new URLSearchParams();
  for (const [key, value] of Object.entries(changes)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  return query.size ? `#${tab}?${query}` : `#${tab}`;
}

/**
 * Changes the current view without adding to the browser's history.
 * @param {Record<string, string>} changes
 */
export function adjust(changes) {
  location.replace(href(route().tab, changes));
}
