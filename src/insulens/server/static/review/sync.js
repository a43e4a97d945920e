// Sends decisions to the server in order, and keeps `state` current. A decision is applied
// optimistically; if the server rejects it, the page restores the selection and shows the error.

import { buildApiUrl, fetchJson } from "../common/api.js";
import { $, showToast } from "../common/dom.js";
import { getReviewerName } from "./reviewer.js";
import {
  applyResultUpdate,
  discardOptimisticUpdates,
  findObjectIndex,
  getCurrentFinding,
  getCurrentObject,
  getCurrentPhoto,
  state,
} from "./state.js";
import { getSelection, renderPage, showSelection } from "./view.js";

const POLL_INTERVAL_MS = 4000;
let queueTail = Promise.resolve();
let pendingCount = 0;
/** The selection at each decision since the page loaded, which undo restores. */
export const selectionHistory = [];

addEventListener("beforeunload", (event) => {
  document.activeElement.blur();
  if (pendingCount) event.preventDefault();
});

/** Run `task` after all earlier tasks, so that updates are applied in the server's order. */
function enqueueTask(task) {
  const promise = queueTail.then(task);
  queueTail = promise.catch(() => {});
  return promise;
}

export const fetchResultUpdate = () => fetchJson(buildApiUrl("result", { since: state.revision }));

/** Fetch and apply an update, unless it would overwrite a later optimistic update. */
async function refreshState(ownActionCount) {
  if (pendingCount > ownActionCount) return;
  const update = await fetchResultUpdate();
  if (pendingCount > ownActionCount) return;
  if (!ownActionCount && update.revision === state.revision) return;
  const selectedBox = getCurrentObject()?.box;
  applyResultUpdate(update);
  state.objectIndex = findObjectIndex(selectedBox);
  if (state.findingId && !getCurrentFinding() && state.tab !== "changes") {
    state.findingId = getCurrentPhoto()?.finding_ids[0];
  }
  for (const id of state.checkedPhotoIds)
    if (!state.photos.has(id)) state.checkedPhotoIds.delete(id);
  renderPage();
}

/** Follow a run in progress, and the decisions of other reviewers. */
export function startPolling() {
  const poll = async () => {
    if (!document.hidden) await enqueueTask(() => refreshState(0)).catch(() => {});
    setTimeout(poll, POLL_INTERVAL_MS);
  };
  setTimeout(poll, POLL_INTERVAL_MS);
}

/** Resolves to the response once `action` is stored and `state` is current; on error, undefined. */
export function submitAction(action) {
  const selection = getSelection();
  const body = JSON.stringify({ ...action, reviewer: getReviewerName() });
  pendingCount += 1;
  $("save-status").textContent = "Saving…";
  return enqueueTask(async () => {
    let response;
    try {
      response = await fetchJson("api/actions", { method: "POST", body });
      if (action.type !== "undo") selectionHistory.push(selection);
      await refreshState(1);
    } catch (error) {
      showToast(response ? `Saved, but ${error.message}` : `Not saved: ${error.message}`, true);
      discardOptimisticUpdates();
      await refreshState(1).catch(() => {});
      showSelection(selection);
      response = undefined;
    }
    pendingCount -= 1;
    if (!pendingCount) $("save-status").textContent = response ? "Saved" : "Not saved";
    return response;
  });
}

/** Replace the item with an updated copy, so that the stored item remains valid for a rollback. */
export function applyOptimisticUpdate(items, id, changes) {
  items.set(id, { ...items.get(id), ...changes });
}
