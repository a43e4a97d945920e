// URLs, texts and elements that several screens share.

import { capitalize, createBadge, createElement, formatCount, formatDate } from "../common/dom.js";

export const getOverviewUrl = (name) => `#/inspection/${encodeURIComponent(name)}`;
export const getInspectionApiUrl = (name) => `api/inspections/${encodeURIComponent(name)}`;
export const getReviewBaseUrl = (name) => `inspections/${encodeURIComponent(name)}/`;

export const createBlock = (className, ...children) =>
  createElement("div", { className }, ...children);

export const createCard = (title, ...children) =>
  createElement(
    "section",
    { className: "card" },
    title && createElement("h2", {}, title),
    ...children,
  );

export const createLinkButton = (href, text, className = "") =>
  createElement("a", { href, className: `button ${className}` }, text);

/** `className` is "error", "warning" or "muted". */
export function createMessage(className, text) {
  const role = className === "error" ? "alert" : null;
  return text && createElement("p", { className, role }, capitalize(text));
}

export const createField = (label, control) =>
  createElement("label", { className: "field" }, label, control);

export function createPathRow(path, detail, ...buttons) {
  const name = path.split(/[\\/]/).filter(Boolean).pop() ?? path;
  const text = createElement(
    "div",
    {},
    createElement("b", {}, name),
    detail && ` · ${detail}`,
    createElement("small", {}, path),
  );
  return createBlock("path-row", text, ...buttons);
}

/** Return "queued", "running", "stopping", "failed", "stopped" or "finished". */
export function getRunState({ run, pending_requests: requests, summary }) {
  return run?.state ?? (requests.length || summary?.pending_count ? "stopped" : "finished");
}

export function createStateBadge(inspection) {
  const { summary } = inspection;
  const state = getRunState(inspection);
  if (state !== "finished")
    return createBadge(state, { running: "Processing" }[state] ?? capitalize(state));
  if (!summary) return null;
  if (summary.remaining_tower_count || summary.open_finding_count)
    return createBadge("open", "To review");
  return summary.tower_count
    ? createBadge("finished", "Reviewed")
    : createBadge("open", "No towers");
}

export function describeProgress({ completed, total, remaining_seconds: seconds }) {
  if (total === null) return "Reading the list of photos…";
  if (completed >= total) return "Locating the defects and writing the report…";
  const progress = `${completed.toLocaleString("en")} of ${formatCount(total, "photo")}`;
  if (seconds === null) return progress;
  if (seconds < 60) return `${progress} · less than a minute left`;
  const minutes = Math.round(seconds / 60);
  const hours = minutes >= 60 ? `${Math.floor(minutes / 60)} h ` : "";
  return `${progress} · about ${hours}${minutes % 60} min left`;
}

export function describeFlightDates(summary) {
  const dates = summary?.capture_range?.map((time) => formatDate(time.slice(0, 10)));
  return dates && `Flown ${[...new Set(dates)].join(" to ")}`;
}

/**
 * Await `refresh` once, and then call it again after each number of milliseconds that it returns,
 * until `signal` is aborted. Later errors go to `onError`. Returns a function that refreshes now.
 */
export async function startPolling(signal, refresh, onError) {
  const RETRY_INTERVAL_MS = 3000;
  let timer;
  const scheduleRefresh = (delay) => {
    clearTimeout(timer);
    if (!signal.aborted) timer = setTimeout(refreshNow, delay);
  };
  async function refreshNow() {
    if (signal.aborted) return;
    try {
      scheduleRefresh(await refresh());
    } catch (error) {
      onError(error);
      scheduleRefresh(RETRY_INTERVAL_MS);
    }
  }
  scheduleRefresh(await refresh());
  return refreshNow;
}
