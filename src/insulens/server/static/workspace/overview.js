// An inspection's screen: the progress of its run, its plan, its cards and its downloads.

import { fetchJson, postJson } from "../common/api.js";
import { promptConfirmation } from "../common/dialogs.js";
import {
  createButton,
  createElement,
  formatCount,
  joinParts,
  renderIfChanged,
  setChildren,
  showToast,
} from "../common/dom.js";
import { createDownloadList } from "../common/downloads.js";
import { createPlan } from "./plan.js";
import {
  createBlock,
  createCard,
  createLinkButton,
  createMessage,
  createPathRow,
  createStateBadge,
  describeFlightDates,
  describeProgress,
  getInspectionApiUrl,
  getOverviewUrl,
  getReviewBaseUrl,
  getRunState,
  startPolling,
} from "./widgets.js";

export async function showOverview(container, signal, name) {
  const apiUrl = getInspectionApiUrl(name);
  const baseUrl = getReviewBaseUrl(name);
  const getTowerUrl = (tower) => `${baseUrl}#${new URLSearchParams({ towers: tower })}`;
  const slotNames = ["title", "error", "run", "review", "downloads", "plan", "inputs"];
  const slots = Object.fromEntries(slotNames.map((slotName) => [slotName, createBlock("stack")]));
  const columns = createBlock(
    "columns",
    createBlock("stack", slots.review, slots.downloads),
    createBlock("stack", slots.plan, slots.inputs),
  );
  setChildren(container, slots.title, slots.error, slots.run, columns);
  const progressBar = createElement("progress", { ariaLabel: "Processed photos" });
  const progressText = createElement("p");

  async function controlRun(command, body) {
    try {
      if ((await postJson(`${apiUrl}/${command}`, body)).is_deleted) location.hash = "#/";
      else await refreshNow();
    } catch (error) {
      showToast(error.message, true);
    }
  }

  async function refreshOverview() {
    const overview = await fetchJson(apiUrl);
    const { run, summary, plan, downloads } = overview;
    const state = getRunState(overview);
    const inputs = [overview.started_requests, overview.pending_requests];
    setChildren(slots.error);
    if (run?.total) Object.assign(progressBar, { max: run.total, value: run.completed });
    else progressBar.removeAttribute("value");
    progressText.textContent = describeRun(state, overview);
    const titleKey = [describeFlightDates(summary), createStateBadge(overview)?.textContent];
    renderIfChanged(slots.title, titleKey, () => [createTitleRow(overview)]);
    renderIfChanged(slots.run, [state, run?.error, inputs], () => [
      state !== "finished" &&
        createRunCard(state, overview, { progressBar, progressText, controlRun }),
    ]);
    const reviewKey = summary && [
      summary.remaining_tower_count,
      summary.open_finding_count,
      summary.confirmed_finding_count,
      listWarnings(overview),
    ];
    renderIfChanged(slots.review, [reviewKey, state], () => [
      summary && createReviewCard(overview, getTowerUrl(""), controlRun),
    ]);
    renderIfChanged(slots.downloads, [downloads], () => [
      downloads && createCard("Downloads", createDownloadList(baseUrl, downloads)),
    ]);
    renderIfChanged(slots.plan, [plan], () => [
      plan && createCard("Plan", createPlan(plan, getTowerUrl)),
    ]);
    renderIfChanged(slots.inputs, inputs, () => [createInputsCard(overview, controlRun)]);
    return run && state !== "failed" ? 700 : 10_000;
  }

  const showError = (error) => setChildren(slots.error, createMessage("error", error.message));
  const refreshNow = await startPolling(signal, refreshOverview, showError);
}

function createTitleRow(overview) {
  const subtitle = createElement(
    "p",
    { className: "muted" },
    describeFlightDates(overview.summary),
  );
  return createBlock(
    "title-row",
    createBlock("", createElement("h1", {}, overview.name), subtitle),
    createStateBadge(overview),
    createLinkButton(`${getOverviewUrl(overview.name)}/add`, "Add a card"),
  );
}

function describeRun(state, { run, summary }) {
  if (state === "running") return describeProgress(run);
  if (state === "stopping") return "Stopping…";
  if (state === "queued") return "Waiting for the current processing to end.";
  const pendingCount = summary?.pending_count;
  const remainder = pendingCount ? formatCount(pendingCount, "photo") : "A card";
  return `${remainder} left to process. Everything so far is saved.`;
}

function createRunCard(
  state,
  { run, pending_requests: requests },
  { progressBar, progressText, controlRun },
) {
  const isActive = !["stopped", "failed"].includes(state);
  const createControl = (text, command, properties) =>
    createButton(text, () => controlRun(command), properties);
  const controls = isActive
    ? [createControl("Stop", "stop", { disabled: state === "stopping" })]
    : [
        requests.length > 0 && createControl("Discard this addition", "discard"),
        createControl(state === "failed" ? "Try again" : "Resume", "resume", {
          className: "primary",
        }),
      ];
  return createCard(
    null,
    createBlock("title-row", createMessage("error", run?.error) || progressText, ...controls),
    isActive && progressBar,
    isActive &&
      createMessage(
        "muted",
        "You can review the finished towers now. If the computer is turned off, the processing can be resumed.",
      ),
  );
}

function listWarnings({ summary, has_register: hasRegister }) {
  const { unreadable_count: unreadableCount, unassigned_count: unassignedCount } = summary;
  const { incomplete: incompleteCount, not_photographed: missedCount } =
    summary.tower_status_counts;
  const gaps = joinParts(
    !summary.pending_count &&
      incompleteCount &&
      `${formatCount(incompleteCount, "tower")} incomplete`,
    missedCount && `${formatCount(missedCount, "tower")} not photographed`,
    unassignedCount && `${formatCount(unassignedCount, "photo")} without a tower`,
    unreadableCount && `${formatCount(unreadableCount, "file")} unreadable`,
  );
  return [gaps, !hasRegister && "There is no tower register, so a skipped tower goes unnoticed."];
}

function createReviewCard(overview, reviewUrl, controlRun) {
  const { summary } = overview;
  const createStatistic = (count, text) =>
    createBlock(
      "",
      createElement("b", {}, count.toLocaleString("en")),
      createElement("small", {}, text),
    );
  const hasWork = summary.remaining_tower_count || summary.open_finding_count;
  return createCard(
    "Review",
    createBlock(
      "statistics",
      createStatistic(
        summary.remaining_tower_count,
        `of ${formatCount(summary.tower_count, "tower")} left`,
      ),
      createStatistic(summary.open_finding_count, "findings to decide"),
      createStatistic(summary.confirmed_finding_count, "defects confirmed"),
    ),
    ...listWarnings(overview).map((text) => createMessage("warning", text)),
    summary.unreadable_count > 0 &&
      getRunState(overview) === "finished" &&
      createButton("Read the unreadable files again", () => controlRun("resume"), {
        title: "Connect their card first",
      }),
    createLinkButton(
      reviewUrl,
      hasWork ? "Review the towers" : "Open the review",
      hasWork ? "primary large" : "large",
    ),
  );
}

function createInputsCard(
  { directory, started_requests: started, pending_requests: pending },
  controlRun,
) {
  const listCards = (requests) => [...new Set(requests.flatMap(({ cards }) => cards))];
  const startedCards = listCards(started);
  const removeCard = async (path) => {
    const text = `The results of all photos that were read from ${path} leave this inspection. The photos are not deleted, and your decisions return if you add them again.`;
    if (await promptConfirmation("Remove this card?", text, "Remove"))
      controlRun("remove", { path });
  };
  const createRemoveButton = (path) =>
    startedCards.length > 1 && createButton("Remove…", () => removeCard(path));
  const findLastValue = (key) => started.findLast((request) => request[key])?.[key];
  const [register, previous] = [findLastValue("register"), findLastValue("previous")];
  return createCard(
    "Inputs",
    ...startedCards.map((path) => createPathRow(path, "photos", createRemoveButton(path))),
    ...listCards(pending).map((path) => createPathRow(path, "photos, waiting")),
    register && createPathRow(register, "register"),
    previous && createElement("p", {}, `Compared with ${previous}`),
    createMessage(
      "muted",
      `Results are stored in ${directory}. If the photos have moved, add their new folder as a card: they are recognized.`,
    ),
  );
}
