// A canvas image viewer with zoom, pan, box overlays and a draft box that the user edits.
// Boxes are [x1, y1, x2, y2] in image pixels. Screen coordinates are in CSS pixels.

import { bindGestures } from "./gestures.js";

const MAX_SCALE = 16;
const MINIMAP_SIZE = 130;
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export class Viewer {
  bitmap = null;
  imageSize = [1, 1];
  /** An array of {box, color, text, isHighlighted, isDashed, selection}. */
  shapes = [];
  areShapesHidden = false;
  draft = null;
  /** If true, a drag replaces the draft instead of editing it. */
  isDrawing = false;
  /** True once the entire current image has been painted in one frame. */
  wasFullyVisible = false;
  /** Screen pixels per image pixel. */
  scale = 1;
  /** The image point at the center of the viewport. */
  center = [0, 0];

  constructor(canvas, { onSelect, onDrawEnd, onPaint }) {
    Object.assign(this, { canvas, onSelect, onDrawEnd, onPaint });
    this.context = canvas.getContext("2d", { alpha: false });
    new ResizeObserver(() => this.setView(this.center, this.scale)).observe(canvas);
    canvas.oncontextrestored = () => this.paintFrame();
    bindGestures(this);
  }

  get viewportSize() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get minScale() {
    return Math.min(...this.viewportSize.map((side, axis) => side / this.imageSize[axis]));
  }

  setView(center, scale) {
    if (!this.canvas.clientWidth) return; // The contact sheet is displayed instead.
    this.scale = Math.max(Math.min(scale, MAX_SCALE), this.minScale);
    this.center = center.map((value, axis) => {
      const halfExtent = Math.min(this.viewportSize[axis] / this.scale, this.imageSize[axis]) / 2;
      return clamp(value, halfExtent, this.imageSize[axis] - halfExtent);
    });
    this.requestPaint();
  }

  zoomToFit() {
    this.setView([0, 0], 0);
  }

  /** Center the box, and scale it to `fraction` of the viewport. */
  zoomToBox([x1, y1, x2, y2], fraction) {
    const [width, height] = this.viewportSize;
    const fitScale = Math.min(width / (x2 - x1), height / (y2 - y1));
    this.setView([(x1 + x2) / 2, (y1 + y2) / 2], Math.min(fitScale * fraction, 4));
  }

  /** Multiply the scale by `factor`. The image point `anchor` keeps its screen position. */
  zoomBy(factor, anchor = this.center) {
    const scale = Math.max(Math.min(this.scale * factor, MAX_SCALE), this.minScale);
    const center = anchor.map(
      (value, axis) => value + ((this.center[axis] - value) * this.scale) / scale,
    );
    this.setView(center, scale);
  }

  /** `delta` is (dx, dy) in screen pixels. */
  panBy(...delta) {
    const center = this.center.map((value, axis) => value + delta[axis] / this.scale);
    this.setView(center, this.scale);
  }

  startDrawing() {
    const [x, y] = this.center;
    const halfSide = Math.min(40 / this.scale, ...this.imageSize.map((side) => side / 2));
    this.isDrawing = true;
    this.setDraft([x - halfSide, y - halfSide, x + halfSide, y + halfSide]);
  }

  startEditing(box) {
    this.isDrawing = false;
    this.setDraft(box);
    if (!this.isBoxVisible(box)) this.zoomToBox(box, 0.8);
  }

  setDraft(box) {
    this.draft = box?.map((value, index) => clamp(value, 0, this.imageSize[index % 2]));
    this.isDrawing &&= Boolean(box);
    this.canvas.classList.toggle("drawing", Boolean(box));
    this.requestPaint();
  }

  /** Return the draft's corners clockwise, so that corner i is opposite corner (i + 2) % 4. */
  getDraftCorners() {
    const [x1, y1, x2, y2] = this.draft;
    return [
      [x1, y1],
      [x2, y1],
      [x2, y2],
      [x1, y2],
    ];
  }

  /** Set the draft to `box` moved by `delta` image pixels, but not out of the image. */
  translateDraft(box, delta) {
    const steps = delta.map((step, axis) =>
      clamp(step, -box[axis], this.imageSize[axis] - box[axis + 2]),
    );
    this.setDraft(box.map((value, index) => value + steps[index % 2]));
  }

  /** Move the draft, or only (x2, y2) if `isResize`, by `delta` screen pixels. Pans to follow. */
  moveDraft(delta, isResize) {
    const [dx, dy] = delta.map((step) => step / this.scale);
    const [x1, y1, x2, y2] = this.draft;
    if (isResize) this.setDraft([x1, y1, Math.max(x2 + dx, x1 + 2), Math.max(y2 + dy, y1 + 2)]);
    else this.translateDraft(this.draft, [dx, dy]);
    if (!this.isBoxVisible(this.draft)) this.panBy(...delta);
  }

  isBoxVisible(box) {
    const [x1, y1, x2, y2] = this.toScreenBox(box);
    const [width, height] = this.viewportSize;
    return x1 >= 0 && y1 >= 0 && x2 <= width && y2 <= height;
  }

  toImagePoint(screenPoint) {
    return screenPoint.map(
      (value, axis) => this.center[axis] + (value - this.viewportSize[axis] / 2) / this.scale,
    );
  }

  toScreenBox(box) {
    const { center, scale, viewportSize } = this;
    return box.map((value, i) => (value - center[i % 2]) * scale + viewportSize[i % 2] / 2);
  }

  requestPaint() {
    this.frameRequestId ||= requestAnimationFrame(() => {
      this.frameRequestId = 0;
      // Without a GPU, painting a large photo takes tens of milliseconds.
      const { shapes, areShapesHidden, draft, isDrawing, scale, center, viewportSize } = this;
      const key = JSON.stringify([
        shapes,
        areShapesHidden,
        draft,
        isDrawing,
        scale,
        center,
        viewportSize,
        devicePixelRatio,
      ]);
      if (key !== this.paintedKey || this.bitmap !== this.paintedBitmap) this.paintFrame();
      [this.paintedKey, this.paintedBitmap] = [key, this.bitmap];
      this.wasFullyVisible ||= Boolean(this.bitmap) && scale <= this.minScale * 1.01;
      this.onPaint();
    });
  }

  paintFrame() {
    const { canvas, context, viewportSize } = this;
    const [width, height] = viewportSize.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = "#0c0f13";
    context.fillRect(0, 0, ...viewportSize);
    if (!this.bitmap) return;
    const [x1, y1, x2, y2] = this.toScreenBox([0, 0, ...this.imageSize]);
    // "medium" filtering reads every source pixel, and is visibly better only below scale 0.5.
    context.imageSmoothingQuality = this.scale * devicePixelRatio < 0.5 ? "medium" : "low";
    context.drawImage(this.bitmap, x1, y1, x2 - x1, y2 - y1);
    if (!this.areShapesHidden) this.shapes.forEach((shape) => this.paintShape(shape));
    if (this.draft) this.paintDraft();
    if (this.scale > this.minScale * 1.5 && !this.draft) this.paintMinimap();
  }

  paintDraft() {
    const { context } = this;
    this.paintShape({ box: this.draft, color: "#fff", isHighlighted: true, isDashed: true });
    if (this.isDrawing) return;
    Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 1.5 });
    for (const corner of this.getDraftCorners()) {
      context.beginPath();
      context.arc(...this.toScreenBox(corner), 7, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    }
  }

  paintShape({ box, color, text, isHighlighted, isDashed }) {
    const { context } = this;
    const [x1, y1, x2, y2] = this.toScreenBox(box);
    const stroke = isHighlighted ? 3 : 1.5;
    // The stroke is outside the box, to occlude nothing in it, and on black, for contrast.
    const rect = [x1 - stroke, y1 - stroke, x2 - x1 + 2 * stroke, y2 - y1 + 2 * stroke];
    context.setLineDash(isDashed ? [7, 5] : []);
    Object.assign(context, { strokeStyle: "#0007", lineWidth: stroke + 2 }).strokeRect(...rect);
    Object.assign(context, { strokeStyle: color, lineWidth: stroke }).strokeRect(...rect);
    context.setLineDash([]);
    if (!text) return;
    context.font = "600 12px system-ui, sans-serif";
    const [left, top] = [x1 - 1.5 * stroke, y1 > 24 || y1 < 0 ? y1 - stroke - 19 : y2 + stroke + 1];
    context.fillStyle = color;
    context.fillRect(left, top, context.measureText(text).width + 10, 18);
    context.fillStyle = "#000";
    context.fillText(text, left + 5, top + 13);
  }

  /** Paint a thumbnail of the image with a rectangle around the visible region. */
  paintMinimap() {
    const { context, viewportSize, imageSize } = this;
    const scale = MINIMAP_SIZE / Math.max(...imageSize);
    const size = imageSize.map((side) => side * scale);
    const origin = [viewportSize[0] - size[0] - 10, 10];
    const visibleSize = viewportSize.map(
      (side, axis) => Math.min(side / this.scale, imageSize[axis]) * scale,
    );
    const visibleOrigin = origin.map(
      (value, axis) => value + this.center[axis] * scale - visibleSize[axis] / 2,
    );
    context.imageSmoothingQuality = "low";
    context.drawImage(this.bitmap, ...origin, ...size);
    Object.assign(context, { strokeStyle: "#000", lineWidth: 2 }).strokeRect(...origin, ...size);
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 1.5 });
    context.strokeRect(...visibleOrigin, ...visibleSize);
  }
}
