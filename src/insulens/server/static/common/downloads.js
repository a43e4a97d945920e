// The list of an inspection's files. They are fetched, so that an error appears in the page.

import { sendRequest } from "./api.js";
import { capitalize, createElement } from "./dom.js";

const BLOB_LIFETIME_MS = 60_000;

/** `baseUrl` is the inspection's URL, and `downloads` an array of {name, title, description}. */
export function createDownloadList(baseUrl, downloads) {
  const includeOpen = createElement("input", { type: "checkbox" });
  const status = createElement("p", { role: "status" });
  const setStatus = (textContent, className) => Object.assign(status, { textContent, className });

  async function downloadFile(name, button) {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    setStatus(`Preparing ${name}…`, "muted");
    try {
      const url = `${baseUrl}downloads/${name}?include_open=${includeOpen.checked}`;
      const href = URL.createObjectURL(await (await sendRequest(url)).blob());
      createElement("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), BLOB_LIFETIME_MS);
      setStatus(`${name} is in your browser's downloads.`, "muted");
    } catch (error) {
      setStatus(capitalize(error.message), "error");
    }
    button.ariaBusy = "false";
  }

  const createDownloadButton = ({ name, title, description }) =>
    createElement(
      "button",
      { type: "button", value: name, onclick: (event) => downloadFile(name, event.currentTarget) },
      createElement("b", {}, title),
      createElement("small", {}, description),
    );
  const createGrid = (items) =>
    createElement("div", { className: "download-grid" }, ...items.map(createDownloadButton));
  const isWorkOrder = ({ name }) => name.startsWith("work-order");
  const optionText = "Also list unreviewed findings in the work order, marked as such";
  return createElement(
    "div",
    { className: "downloads" },
    createGrid(downloads.filter(isWorkOrder)),
    createElement("label", { className: "option" }, includeOpen, optionText),
    status,
    createGrid(downloads.filter((item) => !isWorkOrder(item))),
  );
}
