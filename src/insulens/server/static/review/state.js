// The inspection result, as last fetched, and the current selection.

import { capitalize } from "../common/dom.js";

/** The id of the pseudo-tower that has the photos and findings without a tower. */
export const NO_TOWER_ID = "\0";

export const FILTERS = {
  towers: ["all", "to_review", "defect", "incomplete", "clear", "not_photographed"],
  findings: ["all", "open", "confirmed", "rejected"],
  photos: ["all", "defect", "not_judged", "clear", "unreadable", "not_reviewed", "to_check"],
  changes: ["all", "new", "still_open", "not_seen", "not_reflown", "repaired"],
};
const SELECTION_KEYS = {
  towers: "towerId",
  findings: "findingId",
  photos: "photoId",
  changes: "changeId",
};

export const state = {
  /** The inspection's name, classes, severities, display labels and downloads. */
  metadata: null,
  revision: "",
  /** Each collection maps an id to an item, and includes optimistic updates. */
  towers: new Map(),
  findings: new Map(),
  photos: new Map(),
  changes: new Map(),
  /** The name of the listed collection. */
  tab: "findings",
  filter: "all",
  search: "",
  /** If true, the list has only the items of the tower `towerId`. */
  isTowerScoped: false,
  /** The ids in the listed collection that match the scope, `filter` and `search`. */
  rowIds: [],
  towerId: null,
  findingId: null,
  photoId: null,
  changeId: null,
  /** The selected box in the current photo's `objects`. */
  objectIndex: null,
  /** The photos that are checked in the tower's contact sheet. */
  checkedPhotoIds: new Set(),
};

/** The collections as the server has them. A Map keeps its order, so a decision moves no row. */
const storedCollections = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, new Map()]));

export const getCurrentTower = () => state.towers.get(state.towerId);
export const getCurrentFinding = () => state.findings.get(state.findingId);
export const getCurrentPhoto = () => state.photos.get(state.photoId);
export const getCurrentObject = () => getCurrentPhoto()?.objects[state.objectIndex];
export const getCurrentRowId = () => state[SELECTION_KEYS[state.tab]];
export const getCurrentChange = () =>
  state.tab === "changes" ? state.changes.get(state.changeId) : undefined;

/** Return the index of the current photo's object that has `box`, or null. */
export function findObjectIndex(box) {
  const hasBox = (object) => object.box.every((value, i) => Math.abs(value - box[i]) < 1);
  const index = box ? (getCurrentPhoto()?.objects.findIndex(hasBox) ?? -1) : -1;
  return index < 0 ? null : index;
}

const isInCurrentPhoto = (view) => view?.photo_id === state.photoId;
export const getCurrentOccurrence = () => getCurrentFinding()?.occurrences.find(isInCurrentPhoto);

/** Return each {photo_id, box} that shows `finding`, or should show it. */
export const listViews = (finding) => [...finding.occurrences, ...finding.missed_views];

/** Return the {photo_id, box} of the current finding or change in the current photo. */
export function getCurrentView() {
  const finding = getCurrentFinding();
  return (finding ? listViews(finding) : [getCurrentChange()?.current_view]).find(isInCurrentPhoto);
}

export const formatClass = (name) => state.metadata.class_labels[name] ?? formatStatus(name);
export const formatStatus = (name) =>
  capitalize(name.replaceAll("_", " ").replace("reflown", "re-flown"));
export const formatSite = (item) => item.site ?? "No tower";
export const getTowerId = (item) => item.site ?? NO_TOWER_ID;
export const hasActiveFinding = (photo) =>
  photo.finding_ids.some((id) => state.findings.get(id).verdict !== "rejected");

/** For a photo with a finding, "healthy" means that it shows no other defect. */
export const hasMark = (photo, mark) =>
  mark === "healthy" && hasActiveFinding(photo) ? photo.reviewed : photo.mark === mark;

export function getPhotoStatus({ is_pending: isPending, status, mark }) {
  if (isPending) return "pending";
  return status === "defect" ? status : (mark ?? status);
}

/** Return the file name and, for a video frame, its time. */
export function formatPhotoTitle({ path, time }) {
  const name = path.split("/").pop();
  if (time === null) return name;
  return `${name} at ${Math.floor(time / 60)}:${(time % 60).toFixed(1).padStart(4, "0")}`;
}

/** Apply a response of GET /api/result, and discard the optimistic updates. */
export function applyResultUpdate(update) {
  for (const [name, items] of Object.entries(storedCollections)) {
    const { changed, removed_ids: removedIds } = update.collections[name];
    if (update.is_complete) items.clear();
    for (const id of removedIds) items.delete(id);
    for (const item of changed) {
      item.id ??= item.name;
      items.set(item.id, item);
    }
  }
  Object.assign(state, { metadata: update.metadata, revision: update.revision });
  discardOptimisticUpdates();
}

export function discardOptimisticUpdates() {
  for (const [name, items] of Object.entries(storedCollections)) state[name] = new Map(items);
  const photos = [...state.photos.values()].filter((photo) => photo.site === null);
  if (photos.length) state.towers.set(NO_TOWER_ID, buildPseudoTower(photos));
}

function buildPseudoTower(photos) {
  const findings = listTowerItems("findings", NO_TOWER_ID);
  const unjudgedPhotos = photos.filter(({ status }) => !["clear", "defect"].includes(status));
  return {
    id: NO_TOWER_ID,
    name: "No tower",
    line: "These photos match no tower",
    reason: "",
    photo_ids: photos.map(({ id }) => id),
    blocking_photo_ids: unjudgedPhotos.map(({ id }) => id),
    finding_ids: findings.filter(({ verdict }) => verdict !== "rejected").map(({ id }) => id),
    pending_count: photos.filter((photo) => photo.is_pending).length,
    strings: [],
    refly: [],
    attributes: {},
  };
}

export const listTowerItems = (collection, towerId) =>
  [...state[collection].values()].filter((item) => getTowerId(item) === towerId);

/** Return the findings of `tower`, and those of other towers that appear in its photos. */
function listVisibleFindingIds(tower) {
  const idsInPhotos = tower.photo_ids.flatMap((id) => state.photos.get(id).finding_ids);
  return [...new Set([...tower.finding_ids, ...idsInPhotos])];
}

/** Return the ids of the findings and photos of `tower` that await a decision. */
export function getOpenTasks(tower) {
  return {
    findingIds: listVisibleFindingIds(tower).filter(isFindingOpen),
    photoIds: tower.blocking_photo_ids.filter((id) => {
      const photo = state.photos.get(id);
      return !photo.mark && !photo.reviewed && !photo.is_pending;
    }),
  };
}

export function needsReview(tower) {
  if (tower.id !== NO_TOWER_ID) return tower.needs_review;
  return Object.values(getOpenTasks(tower)).some((ids) => ids.length);
}

/** Return the id of the next tower that needs a review and whose photos are all processed. */
export function findNextTowerId() {
  const isReviewable = (tower) => needsReview(tower) && !tower.pending_count;
  return findNextItem([...state.towers.values()], getCurrentTower(), isReviewable)?.id;
}

/** Recompute `state.rowIds`. `pinnedId` is included even if it no longer matches the filter. */
export function updateRowIds(pinnedId) {
  const terms = state.search.toLowerCase().replaceAll("_", " ").split(/\s+/).filter(Boolean);
  const [isInScope, matchesFilter] = [buildScopePredicate(), buildFilterPredicate()];
  const matchesSearch = (item) => terms.every((term) => getSearchText(item).includes(term));
  const isListed = (item) => isInScope(item) && matchesFilter(item) && matchesSearch(item);
  state.rowIds = [...state[state.tab].values()]
    .filter((item) => item.id === pinnedId || isListed(item))
    .map((item) => item.id);
}

function buildScopePredicate() {
  if (!state.isTowerScoped || state.tab === "towers") return () => true;
  const tower = getCurrentTower();
  const relatedIds = new Set(
    tower && [...tower.blocking_photo_ids, ...listVisibleFindingIds(tower)],
  );
  return (item) => getTowerId(item) === state.towerId || relatedIds.has(item.id);
}

function buildFilterPredicate() {
  const { filter, tab } = state;
  if (filter === "all") return () => true;
  if (filter === "to_review") return needsReview;
  if (filter === "not_reviewed") return (photo) => !photo.reviewed;
  if (filter === "to_check") {
    const towers = [...state.towers.values()];
    const photoIds = new Set(towers.flatMap((tower) => getOpenTasks(tower).photoIds));
    return (photo) => photoIds.has(photo.id);
  }
  const field = { findings: "verdict", changes: "change" }[tab] ?? "status";
  return (item) => item[field] === filter && !item.is_pending;
}

function getSearchText(item) {
  const paths = item.occurrences?.map((occurrence) => state.photos.get(occurrence.photo_id).path);
  const parts = [
    ...[item.name, item.line, item.site, item.path, item.severity, item.comment],
    ...(item.label ? [item.id, item.label, formatClass(item.label)] : []),
    ...(paths ?? item.reasons ?? []),
  ];
  return parts.join(" ").replaceAll("_", " ").toLowerCase();
}

/** Return the id of the photo that the viewer shows for the row `rowId`. */
export function getRowPhotoId(rowId) {
  if (state.tab === "photos") return rowId;
  const view = state.findings.get(rowId)?.occurrences[0] ?? state.changes.get(rowId)?.current_view;
  return view?.photo_id;
}

export const isFindingOpen = (findingId) => state.findings.get(findingId)?.verdict === "open";

/** Return the first of `items` after `current` that satisfies `predicate`, wrapping around. */
export function findNextItem(items, current, predicate = () => true) {
  const start = items.indexOf(current) + 1;
  return [...items.slice(start), ...items.slice(0, start)].find(predicate);
}
