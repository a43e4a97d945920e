// The parts of the form that show how the register was read, and where its towers are.

import { createButton, createElement, formatCount } from "../common/dom.js";
import { createPlan } from "./plan.js";
import { createBlock, createField, createMessage } from "./widgets.js";

const ROLE_LABELS = {
  tower: "Tower name",
  line: "Line",
  latitude: "Latitude or northing",
  longitude: "Longitude or easting",
  strings: "Number of strings",
};
const COORDINATE_ROLES = ["latitude", "longitude"];

/** Replace the command-line options in a message about the register with the form's fields. */
export function adaptMessage(text, registerPath) {
  return text
    ?.replaceAll(registerPath, "the register")
    .replace(
      /--column (\w+)=HEADING/g,
      (_, role) => `the field “${ROLE_LABELS[role] ?? ROLE_LABELS.longitude}”`,
    )
    .replace(/--crs (?=EPSG)/g, "")
    .replaceAll("--crs", "the field “Coordinate system”");
}

/** `check` is the server's reading of the register. A change calls `updateRequest(changes)`. */
export function createColumnFields(check, request, updateRequest) {
  const {
    headings,
    columns,
    example_row: exampleRow,
    has_geometry: hasGeometry,
    crs_suggestions: suggestions,
  } = check;
  const createColumnField = (role) => {
    const options = headings.map((heading) => new Option(heading, heading));
    const select = createElement("select", { name: role }, new Option("None", ""), ...options);
    select.value = request.columns[role] ?? columns[role] ?? "";
    // The server would guess the column again, so "None" cannot replace a guess.
    select.options[0].disabled = Boolean(select.value) && !request.columns[role];
    select.onchange = () => {
      const entries = Object.entries({ ...request.columns, [role]: select.value });
      updateRequest({ columns: Object.fromEntries(entries.filter(([, heading]) => heading)) });
    };
    const example = exampleRow[headings.indexOf(select.value)];
    const caption = createElement("small", {}, example && `such as ${example}`);
    return createBlock("", createField(ROLE_LABELS[role], select), caption);
  };
  const roles = Object.keys(ROLE_LABELS).filter(
    (role) => !(hasGeometry && COORDINATE_ROLES.includes(role)),
  );
  const crsInput = createElement("input", {
    name: "crs",
    value: request.crs ?? "",
    placeholder: check.crs ?? "EPSG code",
    onchange: () => updateRequest({ crs: crsInput.value.trim() || null }),
  });
  const fields = [...roles.map(createColumnField), createField("Coordinate system", crsInput)];
  return [
    headings.length > 0 && createBlock("fields", ...fields),
    createMessage("error", adaptMessage(check.error, check.path)),
    createMessage("warning", adaptMessage(check.warning, check.path)),
    suggestions.length > 0 &&
      createMessage("muted", "These coordinate systems put the towers at the photos, best first:"),
    ...suggestions.map(({ crs, name }) =>
      createButton(`${name} (${crs})`, () => updateRequest({ crs })),
    ),
  ];
}

export function createPreviewContent(preview) {
  if (preview?.error) return [createMessage("error", preview.error)];
  const hasPhotos = Object.values(preview?.cards ?? {}).some((card) => card.file_count);
  const { towers = [], cameras = [] } = preview?.plan ?? {};
  if (!hasPhotos && !towers.length) {
    return [createBlock("placeholder", "The towers and the photos' positions appear here.")];
  }
  const { near_camera_count: nearCount, max_distance: maxDistance } = preview;
  const sampleText = `${nearCount} of ${formatCount(cameras.length, "sampled position")}`;
  const warningText =
    "No photo has a GPS position, so each must be assigned to a tower of the register in the review.";
  return [
    createPlan(preview.plan),
    hasPhotos && !cameras.length && createMessage("warning", warningText),
    towers.length > 0 &&
      cameras.length > 0 &&
      createMessage(
        nearCount < cameras.length / 2 ? "warning" : "muted",
        `${sampleText} are within ${maxDistance} m of a tower.`,
      ),
  ];
}
