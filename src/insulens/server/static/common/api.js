// The HTTP client. URLs are relative to the page, which may be mounted under a prefix.

export const buildApiUrl = (path, query) => `api/${path}?${new URLSearchParams(query)}`;

/** Like `fetch`, but rejects with the server's error message unless the status is 2xx. */
export async function sendRequest(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("insulens does not respond: start it again. Everything saved so far is kept");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({
    error: `unexpected error ${response.status}: try again. The insulens window has the details`,
  }));
  throw new Error(body.error);
}

export const fetchJson = async (url, options) => (await sendRequest(url, options)).json();

export const postJson = (url, body = {}) =>
  fetchJson(url, { method: "POST", body: JSON.stringify(body) });
