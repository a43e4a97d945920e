// What the viewer shows in addition to the photo: boxes on it, and related images beside it.

import { $, createElement, formatDate, joinParts, renderIfChanged } from "../common/dom.js";
import { createCropImage, createPreviousCropImage, createThumbnail } from "./images.js";
import {
  formatClass,
  formatPhotoTitle,
  getCurrentChange,
  getCurrentFinding,
  getCurrentOccurrence,
  getCurrentPhoto,
  getCurrentView,
  state,
} from "./state.js";

const VERDICT_COLORS = { open: "#ffc043", confirmed: "#ff7a66", rejected: "#aab4c0" };

/** Return the `Viewer.shapes` of `photo`, in painting order. */
export function buildShapes(photo) {
  const defectShapes = photo.finding_ids.flatMap((findingId) => {
    const { label, verdict, occurrences } = state.findings.get(findingId);
    return occurrences
      .filter((occurrence) => occurrence.photo_id === photo.id)
      .map(({ box, score }) => ({
        box,
        color: VERDICT_COLORS[verdict],
        text: `${formatClass(label)}${score ? ` ${score.toFixed(2)}` : ""}`,
        isHighlighted: findingId === state.findingId && state.objectIndex === null,
        isDashed: verdict === "rejected",
        selection: { findingId, objectIndex: null },
      }));
  });
  const objectShapes = photo.objects.map(({ box }, objectIndex) => ({
    box,
    color: "#56b4e9",
    isHighlighted: objectIndex === state.objectIndex,
    selection: { objectIndex },
  }));
  const borderlineShapes = photo.borderline_detections.map(({ box, label }) => ({
    box,
    color: "#d5b3ff",
    text: `${formatClass(label)}?`,
    isDashed: true,
  }));
  const shapes = [...objectShapes, ...borderlineShapes, ...defectShapes];
  if (getCurrentView() && !getCurrentOccurrence()) {
    const { box } = getCurrentView();
    shapes.push({ box, color: "#fff", text: "Not detected", isHighlighted: true, isDashed: true });
  }
  shapes.sort((a, b) => Boolean(a.isHighlighted) - Boolean(b.isHighlighted));
  if (state.tab === "photos") return shapes;
  // The labels of adjacent boxes would occlude the selected finding.
  return shapes.map((shape) => (shape.isHighlighted ? shape : { ...shape, text: "" }));
}

/** Show the previous flight's crop, the other frames of the capture, and a fallback crop. */
export function renderSideImages(isPhotoUnavailable, onSelectPhoto) {
  const subject = getCurrentChange() ?? getCurrentFinding();
  const previousCrop = subject?.previous_crop;
  const storedView = isPhotoUnavailable && getCurrentOccurrence();
  const companions = (getCurrentPhoto()?.companion_ids ?? []).map((id) => state.photos.get(id));
  const createFigure = (caption, content) =>
    createElement("figure", {}, createElement("figcaption", {}, caption), content);
  const createCompanion = (photo) => {
    const title = formatPhotoTitle(photo);
    const properties = { ariaLabel: `Open ${title}`, onclick: () => onSelectPhoto(photo.id) };
    const button = createElement("button", properties, createThumbnail(photo.id));
    return createFigure(joinParts("Same capture", title), button);
  };
  const firstSeen = subject?.first_seen && `first seen ${formatDate(subject.first_seen)}`;
  $("stage-caption").hidden = !previousCrop || !getCurrentPhoto();
  const dependencies = [previousCrop, storedView, companions.map(({ id }) => id)];
  renderIfChanged($("side-images"), dependencies, () => [
    previousCrop &&
      createFigure(joinParts("Then", firstSeen), createPreviousCropImage(previousCrop)),
    storedView && createFigure("Stored crop", createCropImage(storedView)),
    ...companions.map(createCompanion),
  ]);
}
