// Changes the selection and renders the page from `state`.

import { $, showToast } from "../common/dom.js";
import { retainPhotos } from "./image_cache.js";
import { renderList } from "./list.js";
import { buildShapes, renderSideImages } from "./overlays.js";
import { renderPanel } from "./panel.js";
import { renderSheet } from "./sheet.js";
import {
  findNextTowerId,
  findObjectIndex,
  getCurrentChange,
  getCurrentFinding,
  getCurrentObject,
  getCurrentPhoto,
  getCurrentRowId,
  getCurrentTower,
  getCurrentView,
  getOpenTasks,
  getRowPhotoId,
  isFindingOpen,
  listTowerItems,
  state,
  updateRowIds,
} from "./state.js";
import { Viewer } from "./viewer.js";

const LOADING_NOTICE = "Loading…";
const canvas = $("stage");
let currentBitmapPromise;
let unavailablePhotoId;

export const viewer = new Viewer(canvas, {
  onSelect: (selection) => setSelection(selection ?? { objectIndex: null }),
  onDrawEnd: () => canvas.dispatchEvent(new Event("drawend")),
  onPaint: () => {
    $("zoom").textContent = viewer.bitmap ? `${Math.round(viewer.scale * 100)}%` : "";
    $("draft-bar").hidden = !viewer.draft;
    $("draft-hint").textContent = viewer.isDrawing
      ? "Drag a box around the defect, or move this one with the arrows (Shift resizes)."
      : "Drag the box or its corners, or use the arrows (Shift resizes).";
    canvas.dataset.painted = viewer.bitmap ? getCurrentRowId() : "";
  },
});

export const isPhotoLoading = () => $("notice").textContent === LOADING_NOTICE;

/** Return the part of `state` that undo restores. */
export function getSelection() {
  const { tab, filter, search, isTowerScoped, towerId, findingId, photoId, changeId } = state;
  return { tab, filter, search, isTowerScoped, towerId, findingId, photoId, changeId };
}

/** Merge `changes` into `state` and render the page, without changing the zoom. */
export function setSelection(changes) {
  // A field is saved when it loses the focus, which must precede a change of `state.findingId`.
  if (document.activeElement.matches("[data-field]")) document.activeElement.blur();
  const hasChanged = (key) => key in changes && changes[key] !== state[key];
  if (hasChanged("towerId") || hasChanged("tab")) state.checkedPhotoIds.clear();
  if (hasChanged("towerId")) $("sheet").scrollTop = 0;
  if (hasChanged("photoId")) state.objectIndex = null;
  viewer.setDraft(null);
  Object.assign(state, changes);
  renderPage(true);
}

/** Like `setSelection`, and zoom to the finding or, in the "photos" tab, to the whole photo. */
export function showSelection(changes) {
  setSelection({ objectIndex: null, ...changes });
  if (state.tab !== "photos" && getCurrentView()) zoomToView();
  else viewer.zoomToFit();
}

/** Select the row `rowId` of the current tab. */
export function selectRow(rowId) {
  if (state.tab === "towers")
    return setSelection({ towerId: rowId, photoId: null, findingId: null });
  const photoId = getRowPhotoId(rowId);
  if (state.tab === "findings") return showSelection({ photoId, findingId: rowId });
  if (state.tab === "changes") return showSelection({ photoId, findingId: rowId, changeId: rowId });
  const findingIds = state.photos.get(rowId)?.finding_ids ?? [];
  // The review of a tower arrives here after a verdict key, whose repetition must change nothing.
  const decidedId = state.filter === "to_check" ? null : findingIds[0];
  showSelection({ photoId, findingId: findingIds.find(isFindingOpen) ?? decidedId });
}

/** Show the row `rowId` of `tab`, in a list that has only the current tower's items. */
export function openItem(tab, rowId, filter = "all") {
  state.checkedPhotoIds.clear();
  Object.assign(state, { tab, filter, search: "", isTowerScoped: true });
  selectRow(rowId);
}

/** Go to a step of the current tower's review: "findings", "photos" or "towers" (its strings). */
export function openStep(tab) {
  const tower = getCurrentTower();
  const { findingIds, photoIds } = getOpenTasks(tower);
  if (tab === "findings") {
    const findingId = findingIds[0] ?? listTowerItems("findings", tower.id)[0]?.id;
    return findingId ? openItem(tab, findingId) : showToast("This tower has no finding.");
  }
  if (tab === "photos") {
    if (photoIds.length) return openItem(tab, photoIds[0], "to_check");
    return showToast("This tower has no photo left to check.");
  }
  openItem(tab, tower.id);
  $("sheet-strings")?.scrollIntoView({ block: "nearest" });
}

function openString({ photo_id: photoId, box }) {
  openItem("photos", photoId);
  setSelection({ objectIndex: findObjectIndex(box) });
  viewer.zoomToBox(box, 0.9);
}

function openCompanion(photoId) {
  Object.assign(state, { tab: "photos", filter: "all", search: "" });
  selectRow(photoId);
}

export function zoomToView() {
  if (getCurrentObject()) viewer.zoomToBox(getCurrentObject().box, 0.9);
  else if (getCurrentView())
    viewer.zoomToBox(getCurrentView().box, getCurrentFinding() ? 0.25 : 0.85);
}

export function renderPage(scrollToSelection = false) {
  const photo = getCurrentPhoto();
  updateRowIds(getCurrentRowId());
  renderList(scrollToSelection);
  renderSheet({ openItem, openString, openStep, renderPage });
  renderPanel((photoId) => {
    setSelection({ photoId });
    zoomToView();
  });
  renderSideImages(photo && photo.id === unavailablePhotoId, openCompanion);
  viewer.shapes = photo ? buildShapes(photo) : [];
  loadBitmap(photo);
  viewer.requestPaint();
  dispatchEvent(new Event("render"));
}

/** Apply `state.filter` and `state.search`. If the selected row is excluded, select the first. */
export function applyFilter() {
  updateRowIds();
  selectRow(state.rowIds.includes(getCurrentRowId()) ? getCurrentRowId() : state.rowIds[0]);
}

function showNotice(text) {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

function describeLoadError({ message }) {
  const appText = message.replace(
    /run `insulens inspect` on/,
    "use “Add a card” in the overview on",
  );
  return `The photo cannot be shown: ${state.metadata.overview_url ? appText : message}`;
}

function describeEmptyViewer(photo) {
  if (photo?.is_pending) return "This photo has not been processed yet.";
  if (photo) return `This file cannot be read: ${photo.error}`;
  if (getCurrentChange()) return "This flight has no judged view of that string.";
  if (state[state.tab].size) return "Nothing matches the filter.";
  return "There are no findings. Towers and Photos list what remains to be checked.";
}

/** Return the ids of the photos in which `tower` has something to decide, in review order. */
function listTaskPhotoIds(tower) {
  if (!tower) return [];
  const { findingIds, photoIds } = getOpenTasks(tower);
  return [...findingIds.map((id) => state.findings.get(id).occurrences[0].photo_id), ...photoIds];
}

/** Return the ids of the photos that the reviewer is likely to open next. */
function predictPhotoIds() {
  if (state.tab === "towers" || (state.isTowerScoped && state.tab === "findings")) {
    const towers = [getCurrentTower(), state.towers.get(findNextTowerId())];
    const taskIds = new Set(towers.flatMap(listTaskPhotoIds));
    return [...taskIds].filter((id) => id !== state.photoId).slice(0, 2);
  }
  const index = state.rowIds.indexOf(getCurrentRowId());
  const nextRowIds = state.rowIds.slice(index + 1);
  const rowIds = [nextRowIds.find(isFindingOpen), ...nextRowIds.slice(0, 30)].filter(Boolean);
  const nextIds = new Set(rowIds.map(getRowPhotoId));
  nextIds.delete(state.photoId);
  return [...[...nextIds].slice(0, 2), getRowPhotoId(state.rowIds[index - 1])];
}

/** Load `photo` into the viewer, and prefetch the next two photos and the previous one. */
function loadBitmap(photo) {
  const isReadable = (photoId) => state.photos.get(photoId)?.error === null;
  const bitmapPromise = retainPhotos([photo?.id, ...predictPhotoIds()].filter(isReadable));
  if (!photo || photo.error) {
    currentBitmapPromise = viewer.bitmap = null;
    return showNotice(describeEmptyViewer(photo));
  }
  if (currentBitmapPromise === bitmapPromise) return;
  currentBitmapPromise = bitmapPromise;
  const imageSize = [photo.width, photo.height];
  Object.assign(viewer, { bitmap: null, wasFullyVisible: false, imageSize });
  showNotice(LOADING_NOTICE);
  const finishLoading = (bitmap, notice) => {
    if (currentBitmapPromise !== bitmapPromise) return;
    viewer.bitmap = bitmap;
    unavailablePhotoId = bitmap ? null : photo.id;
    showNotice(notice);
    renderSideImages(!bitmap, openCompanion);
    viewer.requestPaint();
  };
  bitmapPromise.then(
    (bitmap) => finishLoading(bitmap, ""),
    (error) => finishLoading(null, describeLoadError(error)),
  );
}
