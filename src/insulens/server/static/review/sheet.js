// A tower's contact sheet, and the bar with the three steps of its review.

import {
  $,
  createBadge,
  createButton,
  createElement,
  joinParts,
  renderIfChanged,
} from "../common/dom.js";
import {
  createCropImage,
  createPreviousCropImage,
  createRegionImage,
  createThumbnail,
} from "./images.js";
import { createStatusBadge } from "./list.js";
import {
  formatClass,
  formatPhotoTitle,
  formatStatus,
  getCurrentTower,
  getOpenTasks,
  getPhotoStatus,
  listTowerItems,
  state,
} from "./state.js";

const STRING_MARGIN = 0.06;

/** `navigation` has the callbacks `openItem`, `openString`, `openStep` and `renderPage`. */
export function renderSheet(navigation) {
  const tower = getCurrentTower();
  const isSheet = state.tab === "towers";
  $("sheet").hidden = !isSheet;
  $("viewer").hidden = isSheet;
  $("steps").hidden = !tower || !(isSheet || state.isTowerScoped);
  if (!$("steps").hidden) renderSteps(tower, navigation);
  if (!isSheet) return;
  const sections = tower ? buildSections(tower, navigation) : [];
  const isEmpty = !sections.some(({ tiles }) => tiles.length);
  const emptyText = tower ? "No processed photo shows this tower." : "No tower matches.";
  renderIfChanged($("sheet"), [state.towerId, sections], () =>
    isEmpty
      ? [createElement("section", { className: "muted" }, emptyText)]
      : sections.map((section) => createSection(section, navigation)),
  );
  for (const input of $("sheet").querySelectorAll("input")) {
    input.checked = state.checkedPhotoIds.has(input.value);
  }
}

function renderSteps(tower, { openStep }) {
  const { findingIds, photoIds } = getOpenTasks(tower);
  const steps = [
    ["findings", "1 Findings", findingIds.length],
    ["photos", "2 Not judged", photoIds.length],
    ["towers", "3 Strings", null],
  ];
  const activeTab = state.tab === "photos" && state.filter !== "to_check" ? null : state.tab;
  const createStep = ([tab, text, count]) => {
    const badge = count !== null && createBadge(count ? "open" : "clear", count || "✓");
    const properties = { onclick: () => openStep(tab), ariaPressed: tab === activeTab };
    return createElement("button", properties, text, badge);
  };
  renderIfChanged($("steps"), [tower.name, activeTab, steps], () => [
    createElement("b", {}, tower.name),
    ...steps.map(createStep),
  ]);
}

/** Return the sheet's content. Its JSON, which omits the functions, is the render key. */
function buildSections(tower, { openItem, openString }) {
  const uncheckedIds = new Set(getOpenTasks(tower).photoIds);
  const photos = [...new Set([...uncheckedIds, ...tower.photo_ids])]
    .map((id) => state.photos.get(id))
    .filter((photo) => !photo.is_pending);
  const buildFindingTile = (finding) => ({
    title: formatClass(finding.label),
    detail: joinParts(formatStatus(finding.severity), finding.location),
    status: finding.verdict,
    view: finding.occurrences[0],
    createImage: () => createCropImage(finding.occurrences[0]),
    open: () => openItem("findings", finding.id),
  });
  const buildChangeTile = (change) => ({
    title: formatClass(change.label),
    detail: change.location,
    status: change.change,
    createImage: () => createPreviousCropImage(change.previous_crop ?? ""),
    open: () => openItem("changes", change.id),
  });
  const buildPhotoTile = (photo) => ({
    detail: formatPhotoTitle(photo),
    tooltip: [photo.path, ...photo.reasons].join("\n"),
    status: getPhotoStatus(photo),
    photoId: photo.id,
    createImage: () => createThumbnail(photo.id),
    open: () => openItem("photos", photo.id),
  });
  const buildStringTile = ({ view, location, status }) => ({
    detail: location || formatPhotoTitle(state.photos.get(view.photo_id)),
    status: status === "clear" ? null : status,
    view,
    createImage: () => createRegionImage(view, STRING_MARGIN),
    open: () => openString(view),
  });
  const absentChanges = listTowerItems("changes", tower.id).filter(
    ({ id }) => !state.findings.has(id),
  );
  return [
    ["findings", "Findings", "", listTowerItems("findings", tower.id).map(buildFindingTile)],
    ["changes", "Previous flight", "Not detected this time", absentChanges.map(buildChangeTile)],
    [
      "unjudged",
      "Not judged",
      "Open each photo, or select several and mark them",
      photos.filter(({ id }) => uncheckedIds.has(id)).map(buildPhotoTile),
    ],
    [
      "strings",
      "Strings",
      "Open a string that looks damaged, and draw the defect",
      listStrings(tower, photos).map(buildStringTile),
    ],
    [
      "photos",
      "Other photos",
      "",
      photos.filter(({ id }) => !uncheckedIds.has(id)).map(buildPhotoTile),
    ],
  ].map(([id, title, hint, tiles]) => ({ id, title, hint, tiles }));
}

/** Return the best view of each located string, and each string box that belongs to none. */
function listStrings(tower, photos) {
  const getViewKey = ({ photo_id: photoId, box }) => `${photoId} ${box.map(Math.round)}`;
  const locatedKeys = new Set(tower.strings.flatMap(({ views }) => views.map(getViewKey)));
  const unlocatedViews = photos
    .flatMap(({ id, objects }) => objects.map(({ box, label }) => ({ photo_id: id, box, label })))
    .filter(({ label }) => state.metadata.string_classes.includes(label))
    .filter((view) => !locatedKeys.has(getViewKey(view)));
  return [
    ...tower.strings
      .filter(({ views }) => views.length)
      .map(({ views, location, status }) => ({ view: views[0], location, status })),
    ...unlocatedViews.map((view) => ({ view })),
  ];
}

function createSection({ id, title, hint, tiles }, { renderPage }) {
  if (!tiles.length) return null;
  const photoIds = tiles.map((tile) => tile.photoId).filter(Boolean);
  const toggleChecked = (ids) => {
    const areAllChecked = ids.every((photoId) => state.checkedPhotoIds.has(photoId));
    for (const photoId of ids) state.checkedPhotoIds[areAllChecked ? "delete" : "add"](photoId);
    renderPage();
  };
  const heading = createElement(
    "h2",
    {},
    title,
    createElement("small", {}, joinParts(`${tiles.length}`, hint)),
    photoIds.length > 1 && createButton("Select all", () => toggleChecked(photoIds)),
  );
  const tileElements = tiles.map((tile) => createTile(tile, () => toggleChecked([tile.photoId])));
  const grid = createElement("div", { className: "tiles" }, ...tileElements);
  return createElement("section", { id: `sheet-${id}` }, heading, grid);
}

function createTile({ title, detail, tooltip = "", status, photoId, createImage, open }, onchange) {
  const button = createElement(
    "button",
    { onclick: open, title: tooltip },
    createImage(),
    title && createElement("b", {}, title),
    createElement("small", {}, detail),
    createStatusBadge(status),
  );
  const properties = { type: "checkbox", value: photoId, ariaLabel: `Select ${detail}`, onchange };
  const checkbox = photoId && createElement("label", {}, createElement("input", properties));
  return createElement("div", { className: "tile" }, button, checkbox);
}

/** Move the focus by `offset` among the sheet's tiles and check boxes. */
export function moveSheetFocus(offset) {
  const controls = [...$("sheet").querySelectorAll("button, input")];
  controls[controls.indexOf(document.activeElement) + offset]?.focus();
}
