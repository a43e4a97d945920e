// The reviewer's name, which is recorded with each decision. The browser remembers it.

import { promptText } from "../common/dialogs.js";

const STORAGE_KEY = "insulens.reviewer";

export const getReviewerName = () => localStorage.getItem(STORAGE_KEY) ?? "";

/** Resolves to the new name, or to undefined if the dialog is canceled. */
export async function promptReviewerName() {
  const label = "Your name is recorded with each decision";
  const name = await promptText("Who is reviewing?", label, getReviewerName());
  if (name) localStorage.setItem(STORAGE_KEY, name);
  return name;
}
