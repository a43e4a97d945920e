// The decisions on findings and changes, and undo.

import { promptChoice } from "../common/dialogs.js";
import { createElement, joinParts, showToast } from "../common/dom.js";
import { createCropImage } from "./images.js";
import { getMergeSuggestion } from "./panel.js";
import {
  findNextItem,
  formatClass,
  formatPhotoTitle,
  getCurrentChange,
  getCurrentFinding,
  getCurrentOccurrence,
  getCurrentPhoto,
  getTowerId,
  isFindingOpen,
  listTowerItems,
  state,
} from "./state.js";
import { applyOptimisticUpdate, selectionHistory, submitAction } from "./sync.js";
import { openNextStep } from "./tower_review.js";
import {
  isPhotoLoading,
  openItem,
  renderPage,
  selectRow,
  setSelection,
  showSelection,
  zoomToView,
} from "./view.js";

function submitChanges(changes, findingId) {
  submitAction({ type: "update_finding", finding: findingId, ...changes });
  applyOptimisticUpdate(state.findings, findingId, changes);
}

export function updateFinding(changes, findingId = state.findingId) {
  if (!state.findings.has(findingId)) return;
  submitChanges(changes, findingId);
  renderPage();
}

export function setVerdict(verdict) {
  // A fast second key press must not set a verdict before the next photo is displayed.
  if (!getCurrentFinding() || isPhotoLoading()) return;
  submitChanges({ verdict }, state.findingId);
  const isPhotoTab = state.tab === "photos";
  const ids = isPhotoTab ? getCurrentPhoto().finding_ids : state.rowIds;
  const nextId = findNextItem(ids, state.findingId, isFindingOpen);
  if (!nextId) renderPage();
  if (isPhotoTab) {
    if (!nextId) return;
    setSelection({ findingId: nextId });
    zoomToView();
  } else if (nextId) selectRow(nextId);
  else if (state.isTowerScoped) openNextStep();
  else showToast("Every finding in this list is decided. Towers lists what remains to be checked.");
}

async function mergeWith(otherId) {
  const response = await submitAction({ type: "merge", finding: state.findingId, other: otherId });
  if (response) showToast("Merged. Undo separates them again.");
}

export const canSplitView = () =>
  Boolean(getCurrentOccurrence()) && getCurrentFinding().view_count > 1;

export function acceptMerge() {
  if (getMergeSuggestion()) mergeWith(getMergeSuggestion().id);
}

export async function mergeFindings() {
  const current = getCurrentFinding();
  if (!current) return;
  const getSortKey = ({ id, label }) =>
    current.suggested_merges.includes(id) ? -1 : Number(label !== current.label);
  const candidates = listTowerItems("findings", getTowerId(current))
    .filter((finding) => finding !== current && finding.verdict !== "rejected")
    .sort((a, b) => getSortKey(a) - getSortKey(b));
  if (!candidates.length) return showToast("This tower has no other finding.");
  const choices = candidates.map(({ id, label, location, occurrences: [occurrence] }) => {
    const detail = location || formatPhotoTitle(state.photos.get(occurrence.photo_id));
    const caption = createElement(
      "span",
      {},
      formatClass(label),
      createElement("small", {}, detail),
    );
    const text = joinParts(formatClass(label), detail, id);
    return { value: id, text, content: [createCropImage(occurrence), caption] };
  });
  const otherId = await promptChoice("Which finding shows the same defect?", choices);
  if (otherId) mergeWith(otherId);
}

export async function splitView() {
  if (!canSplitView()) return;
  const { findingId, photoId } = state;
  const response = await submitAction({ type: "split", finding: findingId, photo: photoId });
  if (!response) return;
  showToast("This view is now a separate, open finding.");
  if (state.photoId === photoId) showSelection({ findingId: response.finding_id });
}

export const canMarkRepaired = () => ["not_seen", "repaired"].includes(getCurrentChange()?.change);

export function toggleRepaired() {
  if (!canMarkRepaired()) return;
  const { id, change } = getCurrentChange();
  submitAction({ type: "mark_repaired", finding: id, is_repaired: change !== "repaired" });
}

export async function undoDecision() {
  const response = await submitAction({ type: "undo" });
  if (!response) return;
  if (!response.undone) return showToast("Nothing to undo.");
  const { description, photo_id: photoId, site } = response.undone;
  const selection = selectionHistory.pop();
  const photo = state.photos.get(photoId);
  if (selection) {
    const isFindingRemoved = selection.findingId && !state.findings.has(selection.findingId);
    if (isFindingRemoved && selection.tab !== "changes") {
      selection.findingId = state.photos.get(selection.photoId)?.finding_ids[0];
      if (!selection.findingId) Object.assign(selection, { tab: "photos", filter: "all" });
    }
    showSelection(selection);
  } else if (photo) {
    const [findingId] = photo.finding_ids;
    const tab = findingId ? "findings" : "photos";
    showSelection({ tab, filter: "all", search: "", isTowerScoped: false, photoId, findingId });
  } else if (state.towers.has(site)) openItem("towers", site);
  showToast(`Undone: ${description}`);
}
