// Building elements. Text goes in as text nodes, so nothing from a cluster or a trace is ever read as markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes `onclick` and the like take listeners; `false` and `null` leave an attribute out
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    // The content security policy forbids the attribute, and allows the property.
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Replaces an element's children, unless they would look the same: that keeps the focus and selected text.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const wanted = nodes(children);
  const shown = parent.childNodes;
  if (wanted.length !== shown.length || wanted.some((node, i) => !node.isEqualNode(shown[i]))) {
    parent.replaceChildren(...wanted);
  }
}

/**
 * @param {(Child | Child[])[]} children
 * @returns {Node[]}
 */
function nodes(children) {
  return children
    .flat()
    .filter((child) => child !== false && child != null)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}
