// The decisions on photos and their boxes.

import { promptChoice } from "../common/dialogs.js";
import { formatCount, joinParts, showToast } from "../common/dom.js";
import { updateFinding } from "./decisions.js";
import {
  NO_TOWER_ID,
  formatClass,
  getCurrentFinding,
  getCurrentObject,
  getCurrentOccurrence,
  getCurrentPhoto,
  hasActiveFinding,
  hasMark,
  isFindingOpen,
  state,
} from "./state.js";
import { applyOptimisticUpdate, submitAction } from "./sync.js";
import { openNextStep } from "./tower_review.js";
import { isPhotoLoading, renderPage, selectRow, setSelection, viewer } from "./view.js";

/** The action that stores the draft, without its box; null if the draft is a new box. */
let editAction = null;

const promptClass = (title, classNames) =>
  promptChoice(
    title,
    classNames.map((value) => ({ value, text: formatClass(value) })),
  );

const getObjectReference = () => ({ photo: state.photoId, current_box: getCurrentObject().box });

/** Submit `action`, and select the finding that it creates. */
async function submitAndSelect(action) {
  const findingId = (await submitAction(action))?.finding_id;
  if (state.findings.has(findingId) && action.photo === state.photoId) {
    setSelection({ findingId, objectIndex: null });
  }
}

export async function changeClass() {
  if (getCurrentObject()) {
    const reference = getObjectReference();
    const label = await promptClass("Class", state.metadata.classes);
    if (label) submitAndSelect({ type: "update_object", ...reference, label });
  } else if (getCurrentFinding()) {
    const label = await promptClass("Class", state.metadata.defect_classes);
    if (label) updateFinding({ label });
  }
}

export function drawBox() {
  if (!viewer.bitmap) return;
  editAction = null;
  viewer.startDrawing();
}

export function editBox() {
  const box = (getCurrentObject() ?? getCurrentOccurrence())?.box;
  if (!box || !viewer.bitmap) return;
  editAction = getCurrentObject()
    ? { type: "update_object", ...getObjectReference() }
    : { type: "move_box", finding: state.findingId, photo: state.photoId };
  viewer.startEditing(box);
}

export async function submitDraft() {
  const photo = state.photoId;
  const box = viewer.draft.map((value) => Math.round(value * 10) / 10);
  const label = editAction ?? (await promptClass("What is in the box?", state.metadata.classes));
  if (!label) return;
  submitAndSelect(editAction ? { ...editAction, box } : { type: "draw", photo, box, label });
  if (editAction?.type === "update_object") {
    const objects = getCurrentPhoto().objects.with(state.objectIndex, {
      ...getCurrentObject(),
      box,
    });
    applyOptimisticUpdate(state.photos, photo, { objects });
  }
  setSelection({});
}

export function deleteObject() {
  if (!getCurrentObject()) return;
  submitAction({ type: "delete_object", ...getObjectReference() });
  const objects = getCurrentPhoto().objects.toSpliced(state.objectIndex, 1);
  applyOptimisticUpdate(state.photos, state.photoId, { objects });
  setSelection({ objectIndex: null });
}

/** Return the checked photos of the contact sheet or, in the viewer, the current photo. */
function getTargetPhotos() {
  const ids = state.tab === "towers" ? [...state.checkedPhotoIds] : [state.photoId];
  return ids.map((id) => state.photos.get(id)).filter(Boolean);
}

/** After a decision on the current photo, go on to the next photo or step. */
function advanceFromPhoto() {
  const nextId = state.rowIds[state.rowIds.indexOf(state.photoId) + 1];
  if (state.tab !== "photos") renderPage();
  else if (nextId) selectRow(nextId);
  else if (state.isTowerScoped && state.filter === "to_check") openNextStep();
  else renderPage();
}

/** If the reviewer has only seen a part of the displayed photo, show all of it and return true. */
function showWholePhotoOnce() {
  if (!viewer.bitmap || viewer.wasFullyVisible) return false;
  viewer.zoomToFit();
  showToast("This is the whole photo. Press again if every defect in it has a box.");
  return true;
}

function setReviewed(photo, reviewed) {
  submitAction({ type: "mark_reviewed", photo: photo.id, is_reviewed: reviewed });
  applyOptimisticUpdate(state.photos, photo.id, { reviewed });
}

/** Give `mark` to the target photos, or remove it if all of them have it. */
export function togglePhotoMark(mark) {
  const photos = getTargetPhotos();
  if (!photos.length) return showToast("Select a photo first.");
  if (isPhotoLoading()) return;
  const isRemoval = photos.every((photo) => hasMark(photo, mark));
  if (mark === "healthy" && !isRemoval && state.tab !== "towers" && !viewer.bitmap) {
    return showToast("A photo that cannot be displayed cannot be marked as healthy.");
  }
  const defectivePhotos = mark === "retake" ? [] : photos.filter(hasActiveFinding);
  if (defectivePhotos.length && mark === "no_insulator") {
    return showToast("A photo with a finding shows an insulator: reject the finding first.");
  }
  if (!isRemoval && defectivePhotos.some((photo) => photo.finding_ids.some(isFindingOpen))) {
    return showToast("Confirm or reject the findings in the photo first.");
  }
  if (mark === "healthy" && !isRemoval && showWholePhotoOnce()) return;
  for (const photo of defectivePhotos) setReviewed(photo, !isRemoval);
  const ids = photos.filter((photo) => !defectivePhotos.includes(photo)).map(({ id }) => id);
  const newMark = isRemoval ? null : mark;
  if (ids.length) submitAction({ type: "mark_photos", photos: ids, mark: newMark });
  for (const id of ids) applyOptimisticUpdate(state.photos, id, { mark: newMark });
  state.checkedPhotoIds.clear();
  if (newMark) advanceFromPhoto();
  else renderPage();
}

export async function assignTower() {
  const photos = getTargetPhotos();
  if (!photos.length) return showToast("Select a photo first.");
  const candidates = new Set(photos.flatMap((photo) => photo.candidate_sites));
  const choices = [...state.towers.values()]
    .filter((tower) => tower.id !== NO_TOWER_ID)
    .sort((a, b) => candidates.has(b.name) - candidates.has(a.name))
    .map(({ name, line }) => ({ value: name, text: joinParts(name, line) }));
  choices.splice(candidates.size || Math.min(choices.length, 11), 0, {
    value: null,
    text: "Automatic, by position",
  });
  const tower = await promptChoice(`Assign ${formatCount(photos.length, "photo")} to`, choices);
  if (tower === undefined) return;
  state.checkedPhotoIds.clear();
  const action = { type: "assign_photos", photos: photos.map(({ id }) => id), tower };
  if (await submitAction(action)) showToast(`Assigned ${tower ? `to ${tower}` : "by position"}.`);
}

export function toggleReviewed() {
  const photo = getCurrentPhoto();
  if (!photo || !viewer.bitmap) return;
  const reviewed = !photo.reviewed;
  if (reviewed && photo.finding_ids.some(isFindingOpen)) {
    return showToast("Confirm or reject this photo's findings first.");
  }
  if (reviewed && showWholePhotoOnce()) return;
  setReviewed(photo, reviewed);
  if (reviewed) advanceFromPhoto();
  else renderPage();
}
