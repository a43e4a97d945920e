// The commands, with their keys and help texts. A button selects one with `data-command`.

import { postJson } from "../common/api.js";
import { openDialog } from "../common/dialogs.js";
import { $, createButton, createElement, createKeyHint, showToast } from "../common/dom.js";
import { createDownloadList } from "../common/downloads.js";
import * as decisions from "./decisions.js";
import * as photoEdits from "./photo_edits.js";
import { moveSheetFocus } from "./sheet.js";
import {
  FILTERS,
  findNextItem,
  findNextTowerId,
  getCurrentFinding,
  getCurrentObject,
  getCurrentOccurrence,
  getCurrentPhoto,
  getCurrentRowId,
  getCurrentView,
  getTowerId,
  isFindingOpen,
  listViews,
  state,
  updateRowIds,
} from "./state.js";
import { continueTower, toggleSignOff } from "./tower_review.js";
import { applyFilter, selectRow, setSelection, showSelection, viewer, zoomToView } from "./view.js";

const KEY_SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };
export const formatKey = (key) =>
  KEY_SYMBOLS[key] ?? key.replace("Shift+", "⇧").replace("Escape", "Esc").replace("Delete", "Del");

/** `options` are `isRepeatable`, for key auto-repeat, and `isEnabled`, for the buttons. */
const define = (keys, help, run, options) => ({ keys, help, run, ...options });
// Key auto-repeat may navigate and zoom, but must never submit decisions.
const REPEATABLE = { isRepeatable: true };

export const COMMANDS = {
  continueTower: define(["Enter"], "Go to the tower; review it; sign it off", continueTower),
  toggleSignOff: define(["Shift+S"], "Sign the tower off, or withdraw that", toggleSignOff),
  selectNext: define(["J", "ArrowDown", "ArrowRight"], "Next", () => moveSelection(1), REPEATABLE),
  selectPrevious: define(
    ["K", "ArrowUp", "ArrowLeft"],
    "Previous",
    () => moveSelection(-1),
    REPEATABLE,
  ),
  confirmFinding: define(["C"], "Confirm, and go on", () => decisions.setVerdict("confirmed")),
  rejectFinding: define(["R"], "Reject, and go on", () => decisions.setVerdict("rejected")),
  reopenFinding: define(["O"], "Reopen", () => decisions.updateFinding({ verdict: "open" }), {
    isEnabled: () => !isFindingOpen(state.findingId),
  }),
  changeClass: define(["L"], "Change the class", photoEdits.changeClass),
  setSeverity: define([..."123456789"], "Severity, worst first", setSeverity),
  editComment: define(["N"], "Comment", () => $("comment").focus()),
  editDetails: define(["Shift+N"], "Circuit, phase and action", () =>
    document.querySelector("[data-field]").focus(),
  ),
  selectNextView: define(["S"], "Next view, or next picture of the tower", selectNextView),
  acceptMerge: define(["Y"], "Accept the suggested merge", decisions.acceptMerge),
  mergeFindings: define(["M"], "Merge with another finding", decisions.mergeFindings),
  splitView: define(["X"], "Split this view off", decisions.splitView, {
    isEnabled: decisions.canSplitView,
  }),
  toggleRepaired: define(["Shift+R"], "Repaired since last flight", decisions.toggleRepaired, {
    isEnabled: decisions.canMarkRepaired,
  }),
  markHealthy: define(["H"], "Photo is healthy", () => photoEdits.togglePhotoMark("healthy")),
  markNoInsulator: define(["I"], "Photo shows no insulator", () =>
    photoEdits.togglePhotoMark("no_insulator"),
  ),
  markRetake: define(["Q"], "Photo must be retaken", () => photoEdits.togglePhotoMark("retake")),
  assignTower: define(["Shift+T"], "Assign photos to another tower", photoEdits.assignTower),
  drawBox: define(["D"], "Draw a missed defect", photoEdits.drawBox),
  selectNextBox: define(["Shift+B"], "Select the next box in the photo", selectNextBox),
  editBox: define(["Shift+D"], "Move or resize the selected box", photoEdits.editBox, {
    isEnabled: () => Boolean(getCurrentObject() ?? getCurrentOccurrence()),
  }),
  deleteObject: define(["Delete"], "Delete the selected string box", photoEdits.deleteObject),
  cancelEdit: define(["Escape"], "Cancel", cancelEdit),
  toggleReviewed: define(["V"], "Every defect in the photo has a box", photoEdits.toggleReviewed),
  undoDecision: define(["U"], "Undo (also Ctrl+Z)", decisions.undoDecision),
  zoomIn: define(["+", "="], "Zoom in (Shift + arrows pan)", () => viewer.zoomBy(1.5), REPEATABLE),
  zoomOut: define(["-"], "Zoom out", () => viewer.zoomBy(1 / 1.5), REPEATABLE),
  zoomToFit: define(["W", "0"], "Whole photo", () => viewer.zoomToFit()),
  zoomToView: define(["Z"], "Zoom to the finding", zoomToView, {
    isEnabled: () => Boolean(getCurrentObject() ?? getCurrentView()),
  }),
  toggleBoxes: define(["B"], "Hide or show the boxes", () => {
    viewer.areShapesHidden = !viewer.areShapesHidden;
    viewer.requestPaint();
  }),
  showTowers: define(["A"], "List the towers", () => switchTab("towers")),
  showFindings: define(["F"], "List all findings", () => switchTab("findings")),
  showPhotos: define(["P"], "List all photos", () => switchTab("photos")),
  showChanges: define(
    ["Shift+F"],
    "List the changes",
    () => state.changes.size && switchTab("changes"),
  ),
  cycleFilter: define(["T"], "Next filter", () => {
    state.filter = findNextItem(FILTERS[state.tab], state.filter);
    applyFilter();
  }),
  focusSearch: define(["/"], "Search", () => $("search").focus()),
  showDownloads: define(["Shift+G"], "Downloads", showDownloads),
  openReport: define(["G"], "Open the report", () => open("report.html")),
  exportDataset: define(["E"], "Export the training dataset", exportDataset),
  showHelp: define(["?"], "These keys", showHelp),
};

function moveSelection(offset) {
  if ($("sheet").contains(document.activeElement)) return moveSheetFocus(offset);
  const rowId = state.rowIds[state.rowIds.indexOf(getCurrentRowId()) + offset];
  if (rowId) selectRow(rowId);
}

function setSeverity(key) {
  const severity = state.metadata.severities[key - 1];
  if (severity) decisions.updateFinding({ severity });
}

function cancelEdit() {
  showToast("");
  document.activeElement.blur();
  state.checkedPhotoIds.clear();
  setSelection({ objectIndex: null });
}

function selectNextView() {
  if (state.tab === "towers") return moveSheetFocus(1);
  const finding = getCurrentFinding();
  if (!finding) return;
  const photoIds = [...new Set(listViews(finding).map((view) => view.photo_id))];
  if (state.tab !== "photos" && photoIds.length > 1) {
    setSelection({ photoId: findNextItem(photoIds, state.photoId) });
  } else {
    const findingId = findNextItem(getCurrentPhoto().finding_ids, state.findingId);
    setSelection({ findingId, objectIndex: null });
  }
  zoomToView();
}

function selectNextBox() {
  const photo = getCurrentPhoto();
  if (!photo) return;
  const keys = [...photo.finding_ids, ...photo.objects.keys()];
  const key = findNextItem(keys, state.objectIndex ?? state.findingId);
  if (key === undefined) return;
  setSelection(
    typeof key === "number" ? { objectIndex: key } : { findingId: key, objectIndex: null },
  );
  zoomToView();
}

/** List all items of `tab`, and keep the selection if it has one there. */
export function switchTab(tab) {
  const item = getCurrentFinding() ?? getCurrentPhoto();
  const towerId = state.isTowerScoped || !item ? state.towerId : getTowerId(item);
  Object.assign(state, { tab, filter: "all", search: "", isTowerScoped: false });
  updateRowIds();
  if (tab === "towers") selectRow(towerId ?? findNextTowerId() ?? state.rowIds[0]);
  else if (tab !== "changes" && state[tab].has(getCurrentRowId())) showSelection({});
  else selectRow(state.rowIds.find(isFindingOpen) ?? state.rowIds[0]);
}

function showDownloads() {
  const buildContent = (submit) => ({
    body: [createDownloadList("", state.metadata.downloads)],
    buttons: [
      createButton("Export training dataset", () => submit(exportDataset())),
      createButton("Open the report", COMMANDS.openReport.run),
    ],
  });
  openDialog("Downloads", buildContent, { className: "wide", cancelText: "Close" });
}

async function exportDataset() {
  showToast("Exporting…");
  try {
    const { photo_count: photoCount, directory } = await postJson("api/export");
    showToast(`Reviewed photos: ${photoCount}, written as a dataset to ${directory}`);
  } catch (error) {
    showToast(`Not exported: ${error.message}`, true);
  }
}

function showHelp() {
  const entries = Object.values(COMMANDS).flatMap(({ keys, help }) => {
    const labels = keys.length > 3 ? [`${keys[0]}–${keys.at(-1)}`] : keys.map(formatKey);
    return [createElement("dt", {}, ...labels.map(createKeyHint)), createElement("dd", {}, help)];
  });
  const list = createElement("dl", { className: "key-list" }, ...entries);
  openDialog("Keys (⇧ is Shift)", () => ({ body: [list] }), {
    className: "help",
    cancelText: "Close",
  });
}
