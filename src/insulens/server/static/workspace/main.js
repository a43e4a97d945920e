// The entry point: shows the screen that the URL fragment selects.

import { $, capitalize, createButton, createElement, setChildren } from "../common/dom.js";
import { showInspectionForm } from "./inspection_form.js";
import { showInspectionList } from "./inspection_list.js";
import { showOverview } from "./overview.js";
import { getOverviewUrl } from "./widgets.js";

/** Aborted when the user leaves the current screen. */
let controller;

async function showScreen() {
  controller?.abort();
  controller = new AbortController();
  const { signal } = controller;
  const [, screen, encodedName, action] = location.hash.split("/");
  const name = encodedName && decodeURIComponent(encodedName);
  const createLink = (href, text) => createElement("a", { href }, text);
  setChildren(
    $("breadcrumbs"),
    screen && createLink("#/", "‹ All inspections"),
    action && "/",
    action && createLink(getOverviewUrl(name), name),
  );
  document.title = name ? `${name} · insulens` : "insulens";
  // Each screen renders into its own element, so that a late response cannot affect the next one.
  const container = createElement("div", { className: "stack" });
  setChildren($("screen"), container);
  scrollTo(0, 0);
  try {
    if (screen === "new" || action) await showInspectionForm(container, signal, name);
    else if (name) await showOverview(container, signal, name);
    else await showInspectionList(container, signal);
  } catch (error) {
    setChildren(
      container,
      createElement("p", { className: "error", role: "alert" }, capitalize(error.message)),
      createElement("div", {}, createButton("Try again", showScreen)),
    );
  }
}

addEventListener("hashchange", showScreen);
// A page restored by the Back button would show the counts from before the review.
addEventListener("pageshow", ({ persisted }) => persisted && showScreen());
showScreen();
