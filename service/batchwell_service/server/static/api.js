// Requests to the server that sent this page, with the token if it needs one.

import { createAlert, createElement } from "./dom.js";
import { encodeQuery } from "./page_state.js";

/** Includes the path prefix of a proxy. */
export const ROOT_URL = new URL("..", import.meta.url).href;

const TOKEN_STORAGE_KEY = `batchwell token for ${ROOT_URL}`;
let token = sessionStorage.getItem(TOKEN_STORAGE_KEY);
let pendingPrompt = null;

export const hasToken = () => token !== null;

export const getAuthHeaders = () => (hasToken() ? { Authorization: `Bearer ${token}` } : {});

/** `route` is empty or starts with a slash. */
export function buildDatasetPath(dataset, route, options = {}) {
  return `v1/datasets/${encodeURIComponent(dataset)}${route}?${encodeQuery(options)}`;
}

/** Return a successful response, or throw an Error whose message can be shown. */
export async function sendRequest(path, init = {}) {
  const response = await fetch(ROOT_URL + path, { ...init, headers: getAuthHeaders() }).catch(
    () => {
      throw new Error("The server does not respond. Is it still running?");
    },
  );
  if (response.ok) return response;
  const { code, detail } = await response.json().catch(() => ({}));
  if (code !== "unauthorized") {
    throw new Error(detail ?? `The server responded with status ${response.status}.`);
  }
  pendingPrompt ??= promptForToken();
  await pendingPrompt;
  return sendRequest(path, init);
}

export async function fetchJson(path, signal) {
  const response = await sendRequest(path, { signal });
  return response.json();
}

function promptForToken() {
  const input = createElement("input", {
    type: "password",
    required: "",
    pattern: "\\s*[!-~]+\\s*",
    title: "Printable ASCII without spaces",
    "aria-label": "Token",
  });
  const instructions = "Enter its BATCHWELL_TOKEN. This tab keeps it until you close the tab.";
  const form = createElement(
    "form",
    { method: "dialog" },
    createElement("h2", {}, "This server needs a token"),
    createElement("p", { class: "muted" }, instructions),
    hasToken() && createAlert("That token is wrong."),
    input,
    createElement("button", {}, "Continue"),
  );
  const dialog = document.body.appendChild(createElement("dialog", { class: "card" }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      token = input.checkValidity() ? input.value.trim() : null;
      if (hasToken()) sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
      pendingPrompt = null;
      dialog.remove();
      resolve();
    };
  });
}
