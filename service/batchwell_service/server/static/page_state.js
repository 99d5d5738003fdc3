// The page's URL is its whole state: `dataset`, the options of a batch's URL, and the open view.

/** Return `{dataset, options, view}`. `view` has `row`, or `leak` and `leak_offset`. */
export function readPageState() {
  const parameters = Object.fromEntries(new URLSearchParams(location.search));
  const { dataset, row, leak, leak_offset, format, ...options } = parameters;
  return { dataset, options, view: { row, leak, leak_offset } };
}

export function buildPageUrl(dataset, options = {}, view = {}) {
  return `?${encodeQuery({ dataset, ...options, ...view })}`;
}

/** Return the URL of the current dataset and options, with another view. */
export function buildViewUrl(view, changedOptions = {}) {
  const { dataset, options } = readPageState();
  return buildPageUrl(dataset, { ...options, ...changedOptions }, view);
}

/** Omit empty values, and leave commas, colons and slashes readable. */
export function encodeQuery(parameters) {
  const entries = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return String(new URLSearchParams(entries)).replace(/%2C|%3A|%2F/g, decodeURIComponent);
}

/** Return the page's URL for a batch's URL, such as `train.url(step)`, or null for other text. */
export function convertBatchUrl(text) {
  const match = text.trim().match(/\/v1\/datasets\/([\w.-]+)\/batch(?:\?([^\s'"]*))?['"]?$/);
  if (!match) return null;
  const options = Object.fromEntries(new URLSearchParams(match[2]));
  // The server's default, unlike the page's default for tables, is to normalize.
  return buildPageUrl(match[1], { normalize: "standard", ...options });
}

/** Parse a boolean option as the server does. */
export const parseBoolean = (text = "") => /^(true|t|yes|y|on|1)$/i.test(text);
