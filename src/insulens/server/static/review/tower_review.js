// The review of one tower: its findings, its photos that were not judged, its strings, a sign-off.

import { promptConfirmation } from "../common/dialogs.js";
import { formatCount, showToast } from "../common/dom.js";
import { getReviewerName, promptReviewerName } from "./reviewer.js";
import {
  NO_TOWER_ID,
  findNextTowerId,
  getCurrentTower,
  getOpenTasks,
  getTowerId,
  getCurrentFinding,
  getCurrentPhoto,
  state,
} from "./state.js";
import { submitAction } from "./sync.js";
import { openItem, openStep } from "./view.js";

const ensureReviewerName = async () => getReviewerName() || (await promptReviewerName());

/** Open the first step of the current tower that has something to decide. */
export function openNextStep() {
  const { findingIds, photoIds } = getOpenTasks(getCurrentTower());
  openStep(findingIds.length ? "findings" : photoIds.length ? "photos" : "towers");
}

function openNextTower() {
  const towerId = findNextTowerId();
  if (towerId) {
    openItem("towers", towerId);
    return openNextStep();
  }
  showToast(
    state.metadata.summary.pending_count
      ? "Every processed tower is reviewed. The others follow when their photos are processed."
      : "Every tower is reviewed. The work order is in Downloads.",
  );
}

/** The primary action of a tower: decide what is open, else sign off, else go to the next one. */
export async function continueTower() {
  if (state.tab !== "towers") {
    const item = getCurrentFinding() ?? getCurrentPhoto();
    return openItem("towers", state.isTowerScoped || !item ? state.towerId : getTowerId(item));
  }
  const tower = getCurrentTower();
  if (!tower) return;
  if (Object.values(getOpenTasks(tower)).some((ids) => ids.length)) {
    await ensureReviewerName();
    return openNextStep();
  }
  const canSignOff = tower.id !== NO_TOWER_ID && tower.photo_ids.length && !tower.pending_count;
  return canSignOff && !tower.sign_off ? toggleSignOff() : openNextTower();
}

export async function toggleSignOff() {
  const tower = getCurrentTower();
  if (state.tab !== "towers" || !tower || tower.id === NO_TOWER_ID) return;
  if (tower.sign_off)
    return submitAction({ type: "sign_off", tower: tower.name, is_signed: false });
  const { findingIds, photoIds } = getOpenTasks(tower);
  if (findingIds.length) return showToast("Confirm or reject this tower's findings first.");
  if (!(await ensureReviewerName())) return;
  if (photoIds.length) {
    const text = `${formatCount(photoIds.length, "photo")} will stay not judged.`;
    if (!(await promptConfirmation(`Sign off ${tower.name}?`, text, "Sign off"))) return;
  }
  const response = await submitAction({ type: "sign_off", tower: tower.name, is_signed: true });
  if (!response) return;
  showToast(`${tower.name} is signed off.`);
  if (state.tab === "towers" && state.towerId === tower.id) openNextTower();
}
