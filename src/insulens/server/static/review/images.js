// Image elements for crops and thumbnails.

import { buildApiUrl } from "../common/api.js";
import { createElement } from "../common/dom.js";

const PLACEHOLDER_URL = `data:image/svg+xml,${encodeURIComponent(
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 160"><text x="80" y="85" fill="#9ba7b6"
   font-family="sans-serif" font-size="16" text-anchor="middle">Not available</text></svg>`,
)}`;

/** The URL identifies the content, because browsers cache decoded images by URL. */
function createImage(path, query) {
  const image = createElement("img", { loading: "lazy", alt: "", src: buildApiUrl(path, query) });
  image.addEventListener("error", () => (image.src = PLACEHOLDER_URL), { once: true });
  return image;
}

const buildViewQuery = (photoId, box) => [
  ["photo", photoId],
  ...box.map((value) => ["box", value]),
];

/** The stored crop of a finding's occurrence, which is available without the photo's file. */
export const createCropImage = ({ photo_id: photoId, box }) =>
  createImage("crop", buildViewQuery(photoId, box));

export const createPreviousCropImage = (name) => createImage("previous-crop", { name });

export const createThumbnail = (photoId) => createImage("thumbnail", { photo: photoId });

/** `box`, extended on each side by `margin` times its long side. */
export function createRegionImage({ photo_id: photoId, box }, margin) {
  const padding = margin * Math.max(box[2] - box[0], box[3] - box[1]);
  const region = box.map((value, index) => Math.round(value + (index < 2 ? -padding : padding)));
  return createImage("thumbnail", buildViewQuery(photoId, region));
}
