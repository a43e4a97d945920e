// The virtualized list of the current tab: only the visible rows are in the DOM.

import { $, createBadge, createElement, formatCount, joinParts } from "../common/dom.js";
import {
  formatClass,
  formatPhotoTitle,
  formatSite,
  formatStatus,
  getCurrentRowId,
  getOpenTasks,
  getPhotoStatus,
  getRowPhotoId,
  needsReview,
  state,
} from "./state.js";

const ROW_HEIGHT = 52;
const viewport = $("list");
const container = viewport.appendChild(createElement("div"));
let renderedHtml;

/** For each tab, a function from an item to its row's [title, detail, status]. */
const ROW_FORMATTERS = {
  towers: (tower) => [tower.name, describeTowerProgress(tower), getTowerStatus(tower)],
  findings: (finding) => [
    formatClass(finding.label),
    joinParts(
      formatSite(finding),
      formatStatus(finding.severity),
      formatPhotoTitle(state.photos.get(getRowPhotoId(finding.id))),
    ),
    finding.verdict,
  ],
  photos: (photo) => [
    formatPhotoTitle(photo),
    joinParts(formatSite(photo), photo.reviewed && "✓ reviewed"),
    getPhotoStatus(photo),
  ],
  changes: (change) => [
    formatClass(change.label),
    joinParts(formatSite(change), change.location),
    change.change,
  ],
};

export const getTowerStatus = (tower) => (tower.pending_count ? "pending" : tower.status);

export const createStatusBadge = (status) => status && createBadge(status, formatStatus(status));

function describeTowerProgress(tower) {
  if (tower.sign_off) return "✓ Signed off";
  if (tower.pending_count) return `${formatCount(tower.pending_count, "photo")} to process`;
  if (!needsReview(tower)) return formatCount(tower.photo_ids.length, "photo");
  const { findingIds, photoIds } = getOpenTasks(tower);
  const tasks = joinParts(
    findingIds.length && formatCount(findingIds.length, "open finding"),
    photoIds.length && `${formatCount(photoIds.length, "photo")} to check`,
  );
  return tasks || "Ready to sign off";
}

export function bindListEvents(onSelect) {
  viewport.onscroll = () => renderList();
  new ResizeObserver(() => renderList()).observe(viewport);
  viewport.onclick = ({ target }) => {
    const row = target.closest(".row");
    if (row) onSelect(row.dataset.id);
  };
}

export function renderList(scrollToSelection = false) {
  container.style.height = `${state.rowIds.length * ROW_HEIGHT}px`;
  const selectionTop = state.rowIds.indexOf(getCurrentRowId()) * ROW_HEIGHT;
  if (scrollToSelection && selectionTop >= 0) {
    const minScrollTop = selectionTop + 2 * ROW_HEIGHT - viewport.clientHeight;
    viewport.scrollTop = Math.min(Math.max(viewport.scrollTop, minScrollTop), selectionTop);
  }
  const startIndex = Math.floor(viewport.scrollTop / ROW_HEIGHT);
  const rowCount = Math.ceil(viewport.clientHeight / ROW_HEIGHT) + 1;
  const visibleIds = state.rowIds.slice(startIndex, startIndex + rowCount);
  const rows = visibleIds.map((id, offset) => createRow(id, startIndex + offset));
  // Replacing unchanged rows between mousedown and mouseup would cancel the click event.
  const html = rows.map((row) => row.outerHTML).join();
  if (html !== renderedHtml) container.replaceChildren(...rows);
  renderedHtml = html;
}

function createRow(id, index) {
  const item = state[state.tab].get(id);
  const [title, detail, status] = ROW_FORMATTERS[state.tab](item);
  const row = createElement(
    "div",
    { className: "row", role: "option", ariaSelected: id === getCurrentRowId() },
    createElement("b", {}, title),
    createElement("small", {}, detail),
    createStatusBadge(status),
  );
  row.dataset.id = id;
  Object.assign(row.style, {
    top: `${index * ROW_HEIGHT}px`,
    height: `${ROW_HEIGHT}px`,
    borderLeftColor: state.metadata.severity_colors[item.severity] ?? "",
  });
  return row;
}
