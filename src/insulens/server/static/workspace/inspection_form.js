// The form that starts an inspection or adds to one, with a preview of its register and photos.

import { fetchJson, postJson } from "../common/api.js";
import {
  createButton,
  createElement,
  formatCount,
  renderIfChanged,
  setChildren,
} from "../common/dom.js";
import { pickPath } from "./path_picker.js";
import { adaptMessage, createColumnFields, createPreviewContent } from "./register_preview.js";
import {
  createBlock,
  createCard,
  createField,
  createMessage,
  createPathRow,
  getInspectionApiUrl,
  getOverviewUrl,
} from "./widgets.js";

/** If `existingName` is given, the form adds to that inspection. */
export async function showInspectionForm(container, signal, existingName) {
  const { inspections } = await fetchJson("api/inspections");
  const request = { cards: [], register: null, crs: null, columns: {}, severities: null };
  const slotNames = ["cards", "register", "columns", "severities", "preview", "error"];
  const slots = Object.fromEntries(slotNames.map((name) => [name, createBlock("stack")]));
  let preview = null;
  let previewPromise = null;

  const nameInput = createElement("input", { maxLength: 80, value: suggestName(inspections) });
  const distanceInput = createElement("input", { type: "number", min: 1, step: "any" });
  distanceInput.placeholder = existingName ? "Unchanged" : "100";
  const otherNames = inspections.map(({ name }) => name).filter((name) => name !== existingName);
  const previousSelect = createElement(
    "select",
    {},
    new Option(existingName ? "Unchanged" : "None", ""),
    ...otherNames.map((name) => new Option(name, name)),
  );
  const startButton = createButton(
    existingName ? "Add and process" : "Start processing",
    submitForm,
    {
      className: "primary large",
    },
  );
  const buildRunRequest = () => ({
    ...request,
    previous: previousSelect.value || null,
    max_distance: distanceInput.valueAsNumber || null,
  });
  distanceInput.onchange = () => updateRequest({});

  function updateRequest(changes) {
    Object.assign(request, changes);
    const query = existingName ? `?${new URLSearchParams({ inspection: existingName })}` : "";
    const promise = postJson(`api/preview${query}`, buildRunRequest())
      .catch((error) => ({ error: error.message }))
      .then((response) => {
        if (promise !== previewPromise || signal.aborted) return;
        [preview, previewPromise] = [response, null];
        renderForm();
      });
    previewPromise = promise;
    setChildren(slots.error);
    renderForm();
  }

  function createPickerButton(text, kind, getChanges) {
    return createButton(text, async () => {
      const path = await pickPath(kind);
      if (path) updateRequest(getChanges(path));
    });
  }

  function renderForm() {
    const createRow = (path, detail, changes) =>
      createPathRow(
        path,
        detail,
        createButton("Remove", () => updateRequest(changes)),
      );
    const { cards, register, severities } = request;
    const cardPreviews = cards.map((path) => ({ path, ...preview?.cards?.[path] }));
    renderIfChanged(slots.cards, cardPreviews, () =>
      cardPreviews.flatMap(({ path, file_count: fileCount, error }) => [
        createRow(path, fileCount ? formatCount(fileCount, "file") : "", {
          cards: cards.filter((card) => card !== path),
        }),
        createMessage("error", error),
      ]),
    );
    const registerPreview = register && preview?.register?.path === register && preview.register;
    const towerCount = registerPreview?.tower_count;
    renderIfChanged(slots.register, [register, towerCount], () => [
      !register && createMessage("muted", registerHint),
      register &&
        createRow(register, towerCount ? formatCount(towerCount, "tower") : "", {
          register: null,
          crs: null,
          columns: {},
        }),
    ]);
    const focusedName =
      slots.columns.contains(document.activeElement) && document.activeElement.name;
    renderIfChanged(slots.columns, [registerPreview], () =>
      registerPreview ? createColumnFields(registerPreview, request, updateRequest) : [],
    );
    if (focusedName) slots.columns.querySelector(`[name="${focusedName}"]`)?.focus();
    renderIfChanged(slots.severities, [severities], () => [
      severities && createRow(severities, "", { severities: null }),
    ]);
    // The old preview stays while the new one loads: a layout shift would cancel a click.
    slots.preview.ariaBusy = Boolean(previewPromise);
    renderIfChanged(slots.preview, [preview], () => createPreviewContent(preview));
  }

  async function submitForm() {
    if (!distanceInput.reportValidity()) return;
    startButton.disabled = true;
    try {
      while (previewPromise) await previewPromise;
      const cardError = Object.values(preview?.cards ?? {}).find(({ error }) => error)?.error;
      const registerError = adaptMessage(preview?.register?.error, request.register);
      const error = preview?.error ?? cardError ?? registerError;
      if (error) throw new Error(error);
      const run = buildRunRequest();
      const { name } = await (existingName
        ? postJson(`${getInspectionApiUrl(existingName)}/requests`, run)
        : postJson("api/inspections", { name: nameInput.value, run }));
      location.hash = getOverviewUrl(name);
    } catch (error) {
      setChildren(slots.error, createMessage("error", error.message));
      slots.error.scrollIntoView({ block: "nearest" });
    }
    startButton.disabled = false;
  }

  const createSection = (title, button, ...children) =>
    createCard(null, createBlock("title-row", createElement("h2", {}, title), button), ...children);
  const cardButton = createPickerButton("Add a card…", "card", (path) => ({
    cards: [...new Set([...request.cards, path])],
  }));
  const registerButton = createPickerButton("Choose a register…", "register", (register) => ({
    register,
    crs: null,
    columns: {},
  }));
  const rulesButton = createPickerButton("Choose severity rules…", "severities", (severities) => ({
    severities,
  }));
  const registerHint = existingName
    ? "Choose one only to replace the inspection's register."
    : "Without one, photos are grouped by position, and a skipped tower goes unnoticed.";
  const sections = [
    createSection(
      "1 Photos",
      cardButton,
      slots.cards,
      createMessage(
        "muted",
        "Photos are read where they are, and are needed again for the review. If the card will be reused before then, copy it to the disk and add the copy.",
      ),
    ),
    createSection("2 Tower register", registerButton, slots.register, slots.columns),
    createCard(
      "3 Inspection",
      createBlock(
        "fields",
        !existingName && createField("Name", nameInput),
        createField("Compare with a previous flight", previousSelect),
      ),
      createElement(
        "details",
        {},
        createElement("summary", {}, "More options"),
        createBlock(
          "stack",
          createField("Greatest distance from a photo to its tower, in meters", distanceInput),
          slots.severities,
          rulesButton,
        ),
      ),
    ),
  ];
  const previewColumn = createBlock(
    "stack sticky",
    createCard("Check before you start", slots.preview),
    slots.error,
    startButton,
  );
  setChildren(
    container,
    createElement("h1", {}, existingName ? `Add to ${existingName}` : "New inspection"),
    createBlock("columns", createBlock("stack", ...sections), previewColumn),
  );
  renderForm();
  cardButton.focus();
}

function suggestName(inspections) {
  const names = new Set(inspections.map(({ name }) => name));
  const baseName = `Flight ${new Date().toLocaleDateString("sv")}`; // The Swedish format is ISO 8601.
  let name = baseName;
  for (let number = 2; names.has(name); number += 1) name = `${baseName} (${number})`;
  return name;
}
