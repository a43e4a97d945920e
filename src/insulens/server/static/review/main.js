// The entry point: loads the inspection result and binds keys, buttons and inputs to the commands.

import { $, createElement, createKeyHint, renderIfChanged, showToast } from "../common/dom.js";
import { COMMANDS, formatKey, switchTab } from "./commands.js";
import { updateFinding } from "./decisions.js";
import { bindListEvents } from "./list.js";
import { renderFieldSuggestions } from "./panel.js";
import { submitDraft } from "./photo_edits.js";
import { promptReviewerName } from "./reviewer.js";
import { applyResultUpdate, formatStatus, getCurrentFinding, state } from "./state.js";
import { fetchResultUpdate, startPolling } from "./sync.js";
import { applyFilter, renderPage, selectRow, viewer } from "./view.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const commandButtons = document.querySelectorAll("[data-command]");

/** Return true if the event was handled. */
function handleKeyDown(event) {
  const { key, target, shiftKey, ctrlKey, metaKey, altKey, repeat, isComposing } = event;
  if (!key || document.querySelector("dialog[open]") || isComposing) return false;
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    const { field } = target.dataset;
    if (key === "Escape" && field) target.value = getCurrentFinding()[field];
    const shouldBlur = key === "Escape" || (key === "Enter" && !shiftKey);
    if (shouldBlur) target.blur();
    return shouldBlur;
  }
  if (ctrlKey || metaKey) {
    if (key !== "z" || repeat) return false;
    COMMANDS.undoDecision.run();
  } else if (altKey || (key === "Enter" && target.matches("button, a, input"))) {
    return false;
  } else if (viewer.draft && key === "Enter") {
    submitDraft();
  } else if (viewer.draft && DIRECTIONS[key]) {
    const delta = DIRECTIONS[key].map((sign) => sign * 8);
    viewer.moveDraft(delta, shiftKey);
  } else if (shiftKey && DIRECTIONS[key]) {
    viewer.panBy(...DIRECTIONS[key].map((sign) => sign * 150));
  } else {
    return runKeyCommand(event);
  }
  return true;
}

function runKeyCommand({ key, code, shiftKey, repeat }) {
  // On a Cyrillic or Greek layout, a letter is identified by its physical key (`code`).
  const latinKey = /^Key/.test(code) && key > "\x7f" ? code.slice(3) : key;
  const keyName = latinKey.length === 1 ? latinKey.toUpperCase() : latinKey;
  const findCommand = (name) => Object.values(COMMANDS).find(({ keys }) => keys.includes(name));
  const command = (shiftKey && findCommand(`Shift+${keyName}`)) || findCommand(keyName);
  if (command && (!repeat || command.isRepeatable)) command.run(keyName);
  return Boolean(command);
}

function renderButtons() {
  for (const button of commandButtons) {
    button.disabled = COMMANDS[button.dataset.command].isEnabled?.() === false;
  }
}

function renderSeverityButtons() {
  const { severities, severity_colors: colors } = state.metadata;
  const createSeverityButton = (severity, index) => {
    const properties = { value: severity, onclick: () => updateFinding({ severity }) };
    const keyHint = index < 9 && createKeyHint(index + 1);
    const button = createElement("button", properties, formatStatus(severity), keyHint);
    button.ariaPressed = severity === getCurrentFinding()?.severity;
    button.style.setProperty("--status-color", colors[severity]);
    return button;
  };
  renderIfChanged($("severities"), severities, () => severities.map(createSeverityButton));
}

function bindFindingField(input) {
  const { field } = input.dataset;
  let findingId, initialValue;
  input.onfocus = () => {
    [findingId, initialValue] = [state.findingId, input.value];
    renderFieldSuggestions(field);
  };
  input.onblur = () => {
    const value = input.value.trim();
    if (value !== initialValue) updateFinding({ [field]: value }, findingId);
  };
}

function initializeControls() {
  addEventListener("keydown", (event) => handleKeyDown(event) && event.preventDefault());
  // A clicked control would keep the focus, and Enter would then repeat it.
  addEventListener("click", ({ detail, target }) => detail && target.closest("button")?.blur());
  addEventListener("render", renderButtons);
  addEventListener("render", renderSeverityButtons);
  for (const button of commandButtons) {
    const { keys, help, run } = COMMANDS[button.dataset.command];
    Object.assign(button, { title: `${help} (${keys[0]})`, onclick: () => run() });
    if (!("noHint" in button.dataset)) button.append(createKeyHint(formatKey(keys[0])));
  }
  document.querySelectorAll("[data-field]").forEach(bindFindingField);
  $("search").oninput = ({ target }) => {
    state.search = target.value;
    applyFilter();
  };
  $("filter").onchange = ({ target }) => {
    state.filter = target.value;
    target.blur();
    applyFilter();
  };
  $("reviewer").onclick = () => promptReviewerName().then(() => renderPage());
  $("save-draft").onclick = submitDraft;
  $("stage").addEventListener("drawend", submitDraft);
  bindListEvents(selectRow);
}

try {
  applyResultUpdate(await fetchResultUpdate());
  document.title = `${state.metadata.name} · insulens review`;
  initializeControls();
  // The application links to #towers, or to #towers=NAME.
  const towerName = new URLSearchParams(location.hash.slice(1)).get("towers");
  if (state.towers.has(towerName)) state.towerId = towerName;
  switchTab(towerName === null && state.findings.size ? "findings" : "towers");
  startPolling();
} catch (error) {
  showToast(`The inspection cannot be opened: ${error.message}`, true);
}
