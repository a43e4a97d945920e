// Mouse, pen and touch input of a `Viewer`: pan, wheel and pinch zoom, selection and box editing.

const DRAG_THRESHOLD = 4;
const HANDLE_RADIUS = { mouse: 10, pen: 14, touch: 22 };

const getOffset = ({ offsetX, offsetY }) => [offsetX, offsetY];
const getDistance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);
const getMidpoint = (a, b) => a.map((value, axis) => (value + b[axis]) / 2);
const getArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
const containsPoint = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;

export function bindGestures(viewer) {
  const { canvas } = viewer;
  /** Maps the id of each pressed pointer to its screen position. */
  const pointers = new Map();
  let drag = null;

  canvas.onwheel = (event) => {
    event.preventDefault();
    const deltaPixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A touchpad pinch arrives as a wheel event with `ctrlKey` and a small delta.
    const factor = Math.exp(-deltaPixels / (event.ctrlKey ? 120 : 400));
    viewer.zoomBy(factor, viewer.toImagePoint(getOffset(event)));
  };
  // Otherwise Chromium treats a quick drag as a fling, and ignores the next tap anywhere.
  canvas.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
  canvas.ondblclick = (event) => viewer.zoomBy(2.5, viewer.toImagePoint(getOffset(event)));
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getOffset(event));
    drag = pointers.size === 1 ? createDrag(viewer, event) : null;
  };
  canvas.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const previousPoints = [...pointers.values()];
    pointers.set(event.pointerId, getOffset(event));
    if (pointers.size === 2) applyPinch(viewer, previousPoints, [...pointers.values()]);
    if (!drag) return;
    drag.hasMoved ||= getDistance(drag.start, getOffset(event)) > DRAG_THRESHOLD;
    if (drag.hasMoved) drag.update(viewer.toImagePoint(getOffset(event)));
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    if (drag && event.type === "pointerup") finishDrag(viewer, drag);
    drag = null;
  };
}

function applyPinch(viewer, previousPoints, points) {
  const [previousCenter, center] = [getMidpoint(...previousPoints), getMidpoint(...points)];
  const factor = getDistance(...points) / Math.max(getDistance(...previousPoints), 1);
  viewer.zoomBy(factor, viewer.toImagePoint(previousCenter));
  viewer.panBy(previousCenter[0] - center[0], previousCenter[1] - center[1]);
}

/** Return {start, update(imagePoint)} for a drag that starts with the pointer event `event`. */
function createDrag(viewer, event) {
  const start = getOffset(event);
  const [x, y] = viewer.toImagePoint(start);
  const { draft } = viewer;
  const createResize =
    ([anchorX, anchorY]) =>
    ([u, v]) => {
      const [xs, ys] = [
        [anchorX, u],
        [anchorY, v],
      ];
      viewer.setDraft([Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)]);
    };
  if (viewer.isDrawing) return { start, update: createResize([x, y]) };
  if (draft) {
    const corners = viewer.getDraftCorners();
    const distances = corners.map((corner) => getDistance(corner, [x, y]) * viewer.scale);
    const index = distances.indexOf(Math.min(...distances));
    if (distances[index] <= (HANDLE_RADIUS[event.pointerType] ?? HANDLE_RADIUS.mouse)) {
      return { start, update: createResize(corners[(index + 2) % 4]) };
    }
    if (containsPoint(draft, [x, y])) {
      return { start, update: ([u, v]) => viewer.translateDraft(draft, [u - x, v - y]) };
    }
  }
  return {
    start,
    update: ([u, v]) => viewer.panBy((x - u) * viewer.scale, (y - v) * viewer.scale),
  };
}

function finishDrag(viewer, { start, hasMoved }) {
  if (viewer.isDrawing && hasMoved) {
    viewer.isDrawing = false;
    viewer.onDrawEnd();
  } else if (!viewer.draft && !hasMoved) {
    const point = viewer.toImagePoint(start);
    const [smallestShape] = viewer.shapes
      .filter(({ selection, box }) => selection && containsPoint(box, point))
      .sort((a, b) => getArea(a.box) - getArea(b.box));
    viewer.onSelect(smallestShape?.selection);
  }
}
