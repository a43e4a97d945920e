// The start screen: the list of inspections.

import { fetchJson, postJson } from "../common/api.js";
import {
  createButton,
  createElement,
  formatCount,
  formatDate,
  joinParts,
  renderIfChanged,
  setChildren,
  showToast,
} from "../common/dom.js";
import { pickPath } from "./path_picker.js";
import {
  createBlock,
  createLinkButton,
  createMessage,
  createStateBadge,
  describeFlightDates,
  describeProgress,
  getInspectionApiUrl,
  getOverviewUrl,
  startPolling,
} from "./widgets.js";

const WELCOME_STEPS = [
  ["Choose the cards", "Add your tower register, and check both on a plan."],
  ["Review by tower", "Start with the first towers while the rest are processed."],
  ["Download the work order", "One row for each defect, as Excel and as PDF."],
];

export async function showInspectionList(container, signal) {
  const [errorSlot, list] = [createBlock("stack"), createBlock("stack")];
  const footer = createElement("p", { className: "muted" });
  const titleRow = createBlock(
    "title-row",
    createElement("h1", {}, "Inspections"),
    createButton("Open existing…", linkInspection),
    createLinkButton("#/new", "New inspection", "primary"),
  );
  setChildren(container, titleRow, errorSlot, list, footer);
  /** The row of each inspection, reused so that it keeps the focus. */
  const rows = new Map();
  const summaryErrors = new Map();

  function renderRow(inspection) {
    const { name } = inspection;
    const properties = { className: "card inspection", href: getOverviewUrl(name) };
    if (!rows.has(name)) rows.set(name, createElement("a", properties));
    const error = summaryErrors.get(name);
    renderIfChanged(rows.get(name), [inspection, error], () => buildRowContent(inspection, error));
    return rows.get(name);
  }

  /** A summary that is not stored requires opening the database, so these load one by one. */
  async function loadMissingSummaries(inspections) {
    for (const inspection of inspections) {
      const { name, summary, run, pending_requests: requests } = inspection;
      if (summary || run || requests.length || summaryErrors.has(name) || signal.aborted) continue;
      try {
        inspection.summary = await fetchJson(`${getInspectionApiUrl(name)}/summary`);
      } catch (error) {
        summaryErrors.set(name, error.message);
      }
      renderRow(inspection);
    }
  }

  async function refreshList() {
    const { inspections, directory, version } = await fetchJson("api/inspections");
    const rowElements = inspections.map(renderRow);
    const names = inspections.map(({ name }) => name);
    renderIfChanged(list, names, () => (names.length ? rowElements : [createWelcomeCard()]));
    footer.textContent = `Results are stored in ${directory}. Nothing leaves this computer. insulens ${version}`;
    setChildren(errorSlot);
    await loadMissingSummaries(inspections);
    return inspections.some(({ run }) => run) ? 1000 : 10_000;
  }

  const showError = (error) => setChildren(errorSlot, createMessage("error", error.message));
  await startPolling(signal, refreshList, showError);
}

function buildRowContent(inspection, error) {
  const { name, summary, run, created_at: createdAt } = inspection;
  const counts =
    summary &&
    joinParts(
      formatCount(summary.photo_count, "photo"),
      `${summary.remaining_tower_count} of ${formatCount(summary.tower_count, "tower")} to review`,
      formatCount(summary.confirmed_finding_count, "confirmed defect"),
    );
  const date = describeFlightDates(summary) || `Created ${formatDate(createdAt.slice(0, 10))}`;
  const details =
    run?.state === "running" ? describeProgress(run) : (run?.error ?? error ?? counts);
  return [
    createBlock("", createElement("b", {}, name), createElement("small", {}, date)),
    createBlock("", details),
    createBlock("", createStateBadge(inspection)),
  ];
}

function createWelcomeCard() {
  const createStep = ([title, text]) =>
    createElement("li", {}, createElement("b", {}, title), text);
  return createBlock(
    "card welcome",
    createElement("h2", {}, "From SD card to signed work order"),
    createElement("ol", {}, ...WELCOME_STEPS.map(createStep)),
    createLinkButton("#/new", "Start the first inspection", "primary large"),
  );
}

async function linkInspection() {
  const path = await pickPath("inspection");
  if (!path) return;
  try {
    location.hash = getOverviewUrl((await postJson("api/links", { path })).name);
  } catch (error) {
    showToast(error.message, true);
  }
}
