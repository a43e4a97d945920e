// A plan of towers and camera positions, as SVG. It needs no map tiles.

import { capitalize, createElement } from "../common/dom.js";
import { createBlock } from "./widgets.js";

const [WIDTH, HEIGHT, MARGIN] = [560, 360, 44];
const METERS_PER_DEGREE = 111_320;
const MIN_EXTENT_METERS = 120;
const LABEL_SPACING = [64, 20];

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

/** Return {project, metersPerPixel} for an equirectangular projection that fits `positions`. */
function fitProjection(positions) {
  const [origin] = positions;
  const longitudeScale = Math.cos((origin.latitude * Math.PI) / 180);
  const toMeters = ({ latitude, longitude }) => [
    (((longitude - origin.longitude + 540) % 360) - 180) * longitudeScale * METERS_PER_DEGREE,
    (origin.latitude - latitude) * METERS_PER_DEGREE,
  ];
  const points = positions.map(toMeters);
  const ranges = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const size = [WIDTH, HEIGHT];
  const metersPerPixel = Math.max(
    ...ranges.map(
      ([min, max], axis) => Math.max(max - min, MIN_EXTENT_METERS) / (size[axis] - 2 * MARGIN),
    ),
  );
  const project = (position) =>
    toMeters(position).map((value, axis) => {
      const [min, max] = ranges[axis];
      return Math.round((value - (min + max) / 2) / metersPerPixel + size[axis] / 2);
    });
  return { project, metersPerPixel };
}

function createScaleBar(metersPerPixel) {
  const maxMeters = metersPerPixel * 130;
  const magnitude = 10 ** Math.floor(Math.log10(maxMeters));
  const meters = [5, 2, 1].map((factor) => factor * magnitude).find((value) => value <= maxMeters);
  const text = meters >= 1000 ? `${meters / 1000} km` : `${meters} m`;
  const length = meters / metersPerPixel;
  return [
    createSvgElement("path", { class: "scale", d: `M12 ${HEIGHT - 18}v6h${length}v-6` }),
    createSvgElement("text", { class: "scale-text", x: length + 20, y: HEIGHT - 11 }, text),
    createSvgElement("text", { class: "scale-text", x: WIDTH - 36, y: 22 }, "↑ N"),
  ];
}

/**
 * `towers` is an array of {name, position, status}, and `cameras` an array of positions.
 * If `getTowerUrl` is given, each tower is a link.
 */
export function createPlan({ towers, cameras }, getTowerUrl) {
  const positions = [...cameras, ...towers.map(({ position }) => position)];
  if (!positions.length) return createBlock("placeholder", "No photo has a position.");
  const { project, metersPerPixel } = fitProjection(positions);
  const radius = towers.length > 60 ? 3.5 : 6.5;
  const labelPoints = [];
  const reserveLabel = (point) =>
    labelPoints.every((other) =>
      point.some((value, i) => Math.abs(value - other[i]) > LABEL_SPACING[i]),
    ) && labelPoints.push(point);
  const createMarker = ({ name, position, status }) => {
    const [cx, cy] = project(position);
    // The review page lists the towers for keyboard users.
    const link = getTowerUrl && { href: getTowerUrl(name), tabindex: -1 };
    return createSvgElement(
      link ? "a" : "g",
      { class: status ?? "", ...link },
      createSvgElement("title", {}, name),
      createSvgElement("circle", { cx, cy, r: 3 * radius, class: "target" }),
      createSvgElement("circle", { cx, cy, r: radius }),
      reserveLabel([cx, cy]) &&
        createSvgElement("text", { x: cx, y: cy - 14, "text-anchor": "middle" }, name),
    );
  };
  const cameraPath = cameras.map((position) => `M${project(position).join(" ")}h0`).join("");
  // On a long line the markers coincide. A result shows the towers' status, a preview the cameras.
  const layers = [
    createSvgElement("path", { class: "cameras", d: cameraPath }),
    createSvgElement("g", {}, ...towers.map(createMarker)),
  ];
  const svg = createSvgElement(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": "Plan of the towers and the photos",
    },
    ...(getTowerUrl ? layers : layers.toReversed()),
    ...createScaleBar(metersPerPixel),
  );
  const createKey = (className, text) => createElement("span", { className }, text);
  const statuses = [...new Set(towers.map(({ status }) => status))];
  const legend = createBlock(
    "legend",
    ...statuses.map((status) =>
      createKey(status ?? "", capitalize(status ?? "tower").replaceAll("_", " ")),
    ),
    cameras.length > 0 && createKey("cameras", "Camera"),
  );
  return createBlock("plan", svg, legend);
}
