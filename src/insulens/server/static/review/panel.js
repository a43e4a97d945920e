// Renders the header and the side panel from `state`.

import {
  $,
  capitalize,
  createElement,
  formatCount,
  formatDate,
  joinParts,
  renderIfChanged,
  setChildren,
} from "../common/dom.js";
import { createCropImage, createRegionImage } from "./images.js";
import { createStatusBadge, getTowerStatus } from "./list.js";
import { getReviewerName } from "./reviewer.js";
import {
  FILTERS,
  NO_TOWER_ID,
  formatClass,
  formatPhotoTitle,
  formatSite,
  formatStatus,
  getCurrentChange,
  getCurrentFinding,
  getCurrentObject,
  getCurrentPhoto,
  getCurrentTower,
  getCurrentView,
  getOpenTasks,
  getPhotoStatus,
  hasActiveFinding,
  hasMark,
  listViews,
  state,
} from "./state.js";

const CHANGE_EXPLANATIONS = {
  not_seen: "This flight examined the string and did not detect the defect. Compare the pictures.",
  not_reflown:
    "This flight has no judged view of the string, so the defect may still be there. Check the tower's photos that were not judged, or fly it again.",
  repaired: "A reviewer marked this defect as repaired.",
};
const DEFAULT_SUGGESTIONS = {
  circuit: ["1", "2"],
  phase: ["L1", "L2", "L3", "Earth wire"],
  action: ["Replace disc", "Replace string", "Clean", "Climb and inspect", "Monitor"],
};

const createListItems = (texts) => texts.map((text) => createElement("li", {}, capitalize(text)));
const describeDecision = (verb, { reviewer, decided_at: time }) =>
  time ? `${verb} ${reviewer ? `by ${reviewer}, ` : ""}${formatDate(time)}` : "";

/** Return the finding that is most likely the same defect as the current one. */
export const getMergeSuggestion = () =>
  state.findings.get(getCurrentFinding()?.suggested_merges[0]);

export function renderPanel(onSelectView) {
  const isSheet = state.tab === "towers";
  const [tower, object, change] = [getCurrentTower(), getCurrentObject(), getCurrentChange()];
  const [finding, photo] = [getCurrentFinding(), getCurrentPhoto()];
  const visibleSections = {
    tower: isSheet && tower,
    object,
    change: change && !finding,
    finding,
    "finding-fields": finding,
    photo: isSheet ? state.checkedPhotoIds.size : photo,
    "photo-edits": !isSheet,
  };
  for (const [id, isVisible] of Object.entries(visibleSections)) $(id).hidden = !isVisible;
  renderHeader();
  if (isSheet && tower) renderTower(tower);
  if (isSheet) renderCheckedPhotos();
  if (object) $("object-label").textContent = formatClass(object.label);
  if (change) renderChange(change);
  if (finding) renderFinding(finding, onSelectView);
  if (photo) renderPhoto(photo);
}

function renderHeader() {
  const { name, note, summary, overview_url: overviewUrl } = state.metadata;
  const findings = [...state.findings.values()];
  const decidedCount = findings.filter((finding) => finding.verdict !== "open").length;
  const { tower_count: towerCount, remaining_tower_count: remainingCount } = summary;
  $("inspection-name").textContent = name;
  $("note").textContent = note;
  $("reviewer").textContent = getReviewerName() || "Your name…";
  Object.assign($("overview-link"), { hidden: !overviewUrl, href: overviewUrl });
  Object.assign($("progress"), { max: towerCount || 1, value: towerCount - remainingCount });
  $("progress-text").textContent = joinParts(
    towerCount && `${formatCount(remainingCount, "tower")} left`,
    `${decidedCount} of ${findings.length} findings decided`,
    summary.pending_count && `${formatCount(summary.pending_count, "photo")} not processed yet`,
  );
  document.body.dataset.tab = state.tab;
  $("tab-changes").hidden = !state.changes.size;
  for (const tab of Object.keys(FILTERS)) $(`tab-${tab}`).ariaPressed = tab === state.tab;
  renderIfChanged($("filter"), state.tab, () =>
    FILTERS[state.tab].map((filter) => new Option(formatStatus(filter), filter)),
  );
  $("filter").value = state.filter;
  if ($("search").value !== state.search) $("search").value = state.search;
}

function renderTower(tower) {
  const { findingIds, photoIds } = getOpenTasks(tower);
  const hasTasks = findingIds.length + photoIds.length > 0;
  const canSignOff = tower.id !== NO_TOWER_ID && tower.photo_ids.length > 0;
  $("tower-name").textContent = tower.name;
  setChildren($("tower-status"), createStatusBadge(getTowerStatus(tower)));
  const photoCount = formatCount(tower.photo_ids.length, "photo");
  $("tower-details").textContent = joinParts(tower.line, photoCount, tower.reason);
  setChildren($("refly"), ...createListItems(tower.refly));
  const isReadyToSign = canSignOff && !hasTasks && !tower.sign_off && !tower.pending_count;
  let continueText = isReadyToSign ? "Sign off and go on" : "Next tower to review";
  if (hasTasks) continueText = "Review this tower";
  $("continue-tower").firstChild.textContent = continueText;
  $("sign-off").hidden = !canSignOff || isReadyToSign;
  $("sign-off").firstChild.textContent = tower.sign_off ? "Withdraw sign-off" : "Sign off as it is";
  $("sign-off-details").textContent = describeDecision("Signed off", tower.sign_off ?? {});
  const attributes = Object.entries(tower.attributes).filter(([, value]) => value);
  const createEntry = ([key, value]) => [
    createElement("dt", {}, key),
    createElement("dd", {}, value),
  ];
  setChildren($("attributes"), ...attributes.flatMap(createEntry));
}

function renderChange({ id, label, change, location, ...item }) {
  $("change-label").textContent = formatClass(label);
  setChildren($("change-status"), createStatusBadge(change));
  $("change-details").textContent = joinParts(formatSite(item), location, id);
  $("change-explanation").textContent = CHANGE_EXPLANATIONS[change] ?? "";
  $("repaired").ariaPressed = change === "repaired";
}

function renderFinding(finding, onSelectView) {
  const { id, label, verdict, severity, change, due, first_seen: firstSeen } = finding;
  $("label").textContent = formatClass(label);
  setChildren($("verdict"), createStatusBadge(verdict));
  $("location").textContent = joinParts(formatSite(finding), finding.location);
  $("finding-details").textContent = joinParts(
    change === "new" && "New since the previous flight",
    change === "still_open" && `Still open${firstSeen ? ` since ${formatDate(firstSeen)}` : ""}`,
    due && `Due ${formatDate(due)}`,
    id,
  );
  $("decision-details").textContent = describeDecision("Decided", finding);
  for (const button of $("severities").children) button.ariaPressed = button.value === severity;
  for (const input of document.querySelectorAll("[data-field]")) {
    if (input !== document.activeElement) input.value = finding[input.dataset.field];
  }
  renderViews(finding, onSelectView);
  renderSuggestion(getMergeSuggestion());
}

function renderViews(finding, onSelectView) {
  const { view_count: viewCount, expected_view_count: expectedCount } = finding;
  $("view-count").textContent = expectedCount
    ? `Seen in ${viewCount} of ${formatCount(expectedCount, "view")}`
    : `Seen in ${formatCount(viewCount, "view")}`;
  const views = listViews(finding);
  const createViewButton = (view, index) => {
    const isMissed = index >= finding.occurrences.length;
    const photoTitle = formatPhotoTitle(state.photos.get(view.photo_id));
    const properties = {
      title: isMissed ? `${photoTitle}: not detected` : photoTitle,
      className: isMissed ? "missed" : "",
      onclick: () => onSelectView(view.photo_id),
    };
    const image = isMissed ? createRegionImage(view, 0.75) : createCropImage(view);
    return createElement("button", properties, image);
  };
  renderIfChanged($("views"), views, () => views.map(createViewButton));
  const currentView = getCurrentView();
  views.forEach((view, index) => ($("views").children[index].ariaPressed = view === currentView));
}

function renderSuggestion(suggestion) {
  $("suggestion").hidden = !suggestion;
  if (!suggestion) return;
  const [occurrence] = suggestion.occurrences;
  renderIfChanged($("suggestion-image"), occurrence, () => [createCropImage(occurrence)]);
  $("suggestion-details").textContent = joinParts(
    formatClass(suggestion.label),
    formatCount(suggestion.view_count, "view"),
  );
}

/** Offer the values already used for `field`, and then the common ones. */
export function renderFieldSuggestions(field) {
  const usedValues = [...state.findings.values()].map((finding) => finding[field]).filter(Boolean);
  const values = new Set([...usedValues, ...(DEFAULT_SUGGESTIONS[field] ?? [])]);
  $(`${field}-values`)?.replaceChildren(...[...values].map((value) => new Option(value)));
}

function renderPhoto(photo) {
  Object.assign($("path"), { textContent: formatPhotoTitle(photo), title: photo.path });
  setChildren($("status"), createStatusBadge(getPhotoStatus(photo)));
  const candidates = photo.candidate_sites.join(", ");
  $("photo-details").textContent = joinParts(
    formatSite(photo),
    candidates && `may show ${candidates}`,
    photo.captured && formatDate(photo.captured),
    photo.width && `${photo.width} × ${photo.height}`,
  );
  setChildren($("reasons"), ...createListItems(photo.reasons));
  $("reviewed").ariaPressed = photo.reviewed;
  renderMarks([photo]);
}

function renderCheckedPhotos() {
  const photos = [...state.checkedPhotoIds].map((id) => state.photos.get(id));
  $("path").textContent = `${formatCount(photos.length, "photo")} selected`;
  for (const id of ["status", "photo-details", "reasons"]) setChildren($(id));
  renderMarks(photos);
}

function renderMarks(photos) {
  for (const button of $("marks").querySelectorAll("[value]")) {
    button.ariaPressed = photos.every((photo) => hasMark(photo, button.value));
  }
  $("healthy-text").textContent = photos.some(hasActiveFinding) ? "No other defect" : "Healthy";
}
