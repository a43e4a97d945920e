// The decoded current photo and a few prefetched ones. A bitmap may use 100 MB, so few are cached.

import { buildApiUrl, sendRequest } from "../common/api.js";

/** Maps a photo id to {controller, bitmapPromise}. */
const cache = new Map();

/** Prefetching waits for this, so that it never delays painting the current photo. */
const waitForPaint = () =>
  new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 50)));

/** Load `photoIds` sequentially and evict all other photos. Returns the first one's promise. */
export function retainPhotos(photoIds) {
  for (const [id, { controller, bitmapPromise }] of cache) {
    if (photoIds.includes(id)) continue;
    controller.abort();
    bitmapPromise.then((bitmap) => bitmap.close()).catch(() => {});
    cache.delete(id);
  }
  let previousLoad = Promise.resolve();
  for (const id of photoIds) {
    if (!cache.has(id)) loadPhoto(id, previousLoad);
    previousLoad = cache.get(id).bitmapPromise.then(waitForPaint, waitForPaint);
  }
  return cache.get(photoIds[0])?.bitmapPromise;
}

function loadPhoto(id, previousLoad) {
  const controller = new AbortController();
  const bitmapPromise = previousLoad
    .then(() => sendRequest(buildApiUrl("photo", { id }), { signal: controller.signal }))
    .then((response) => response.blob())
    .then((blob) => createImageBitmap(blob));
  cache.set(id, { controller, bitmapPromise });
  // A failed load is evicted, so that selecting the photo again retries it.
  bitmapPromise.catch(() => cache.get(id)?.controller === controller && cache.delete(id));
}
