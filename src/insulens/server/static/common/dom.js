// DOM helpers. Strings become text nodes, so file names and comments are never parsed as HTML.

const TOAST_TIMEOUT_MS = 5000;

export const $ = (id) => document.getElementById(id);

const isNode = (child) => child != null && child !== false && child !== "";

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(isNode));
  return element;
}

/** Like `replaceChildren`, but skips null, undefined, false and empty children. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.filter(isNode));
}

/**
 * Set the children of `element` to `buildChildren()`, unless `dependencies` are unchanged.
 * Replacing unchanged children would reload images, drop the focus and cancel a click.
 */
export function renderIfChanged(element, dependencies, buildChildren) {
  const renderKey = JSON.stringify(dependencies);
  if (element.renderKey === renderKey) return;
  element.renderKey = renderKey;
  setChildren(element, ...buildChildren());
}

export const createButton = (text, onclick, properties = {}) =>
  createElement("button", { type: "button", onclick, ...properties }, text);

export const createBadge = (status, text) =>
  createElement("span", { className: `badge ${status}` }, text);

export const createKeyHint = (key) => createElement("kbd", { ariaHidden: "true" }, key);

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Format an ISO 8601 date, or a date and time, in the browser's locale. */
export function formatDate(text) {
  const hasTime = text.length > 10;
  const date = new Date(hasTime ? text : `${text}T00:00`);
  return Number.isNaN(date.getTime()) ? text : (hasTime ? TIME_FORMAT : DATE_FORMAT).format(date);
}

export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

let toastTimer;

/** Show `text`, or hide the toast if it is empty. An error stays until it is dismissed. */
export function showToast(text, isError = false) {
  Object.assign($("toast"), {
    textContent: capitalize(text),
    hidden: !text,
    className: isError ? "error" : "",
    onclick: () => showToast(""),
  });
  clearTimeout(toastTimer);
  if (text && !isError) toastTimer = setTimeout(() => showToast(""), TOAST_TIMEOUT_MS);
}
