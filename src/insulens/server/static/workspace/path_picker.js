// A dialog that selects a directory or a file on the server's computer. A browser's own picker
// would not reveal the path, and the photos would have to be copied.

import { postJson } from "../common/api.js";
import { moveFocusByArrow, openDialog } from "../common/dialogs.js";
import { createButton, createElement, formatCount, setChildren } from "../common/dom.js";
import { createBlock, createMessage } from "./widgets.js";

const KINDS = {
  card: { title: "Choose a card or a folder of photos", actionText: "Add this folder" },
  inspection: { title: "Choose an inspection's folder", actionText: "Open this inspection" },
  register: { title: "Choose the tower register" },
  severities: { title: "Choose the severity rules" },
};

/** Resolves to the path of a directory or file of `kind`, or to undefined if canceled. */
export function pickPath(kind) {
  const { title, actionText } = KINDS[kind];
  const storageKey = `insulens.directory.${kind}`;

  function buildContent(submit, dialog) {
    let listing;
    let lastRequestId = 0;
    const pathInput = createElement("input", { ariaLabel: "Path", spellcheck: false });
    const [shortcuts, entries, status] = [createBlock(""), createBlock(""), createBlock("")];
    const upButton = createButton("↑ Up", () => openPath(listing.parent));
    const submitPath = (path) => {
      localStorage.setItem(storageKey, (actionText && listing.parent) || listing.path);
      submit(path);
    };
    // A path that is typed or pasted counts without a press of Enter.
    const submitDirectory = async () => {
      if (pathInput.value === listing?.path || (await openPath(pathInput.value)))
        submitPath(listing.path);
    };
    const actionButton =
      actionText && createButton(actionText, submitDirectory, { className: "primary" });

    /** Resolves to true if `path` is now displayed. */
    async function openPath(path) {
      const requestId = ++lastRequestId;
      const typedText = pathInput.value;
      try {
        const response = await postJson("api/directories", { kind, path });
        if (requestId !== lastRequestId) return false;
        listing = response;
      } catch (error) {
        setChildren(status, createMessage("error", error.message));
        return false;
      }
      if (listing.requested_file) submitPath(listing.requested_file);
      else if (dialog.open) renderListing(pathInput.value === typedText);
      return true;
    }

    function renderListing(shouldReplaceText) {
      const createEntries = (items, className, onSelect) =>
        items.map(({ name, path }) => createButton(name, () => onSelect(path), { className }));
      const buttons = [
        ...createEntries(listing.directories, "directory", openPath),
        ...createEntries(listing.files, "file", submitPath),
      ];
      const emptyText = actionText ? "No subfolders." : "No subfolders and no suitable files.";
      upButton.disabled = !listing.parent;
      setChildren(shortcuts, ...createEntries(listing.shortcuts, "", openPath));
      setChildren(entries, ...buttons, !buttons.length && createMessage("muted", emptyText));
      setChildren(status, createMessage("muted", describeListing(kind, listing)));
      if (!shouldReplaceText) return;
      pathInput.value = listing.path;
      (buttons[0] ?? actionButton ?? upButton).focus();
    }

    const onsubmit = (event) => {
      event.preventDefault();
      openPath(pathInput.value);
    };
    dialog.onkeydown = (event) => moveFocusByArrow(event, entries);
    // The last directory may have been on a card that is now removed.
    openPath(localStorage.getItem(storageKey) ?? "").then(
      () => listing || lastRequestId > 1 || openPath(""),
    );
    return {
      body: [
        createElement("form", { onsubmit }, upButton, pathInput, createElement("button", {}, "Go")),
        createBlock("picker-panes", shortcuts, entries),
        status,
      ],
      buttons: actionButton ? [actionButton] : [],
    };
  }

  return openDialog(title, buildContent, { className: "picker" });
}

function describeListing(kind, listing) {
  if (listing.omitted_count)
    return `${listing.omitted_count} more entries are not listed: type the path.`;
  if (kind === "card") {
    const count = formatCount(listing.media_count, "photo or video file");
    return `${listing.media_count ? `${count} here. ` : ""}The photos in all subfolders are included.`;
  }
  if (kind === "inspection")
    return `This folder is ${listing.is_inspection ? "" : "not "}an inspection.`;
  return kind === "register"
    ? "Excel, CSV, GeoPackage, Shapefile, KML, KMZ or GeoJSON."
    : "A CSV file.";
}
