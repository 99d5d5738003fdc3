// Fetching the batch and the selection that a set of options specifies.

import { buildDatasetPath, fetchJson, sendRequest } from "./api.js";
import { formatSource } from "./format.js";
import { decodeFrames } from "./msgpack.js";
import { getField, hasPixels, listRequestedNames } from "./schema.js";

export const MAX_IMAGE_ROWS = 512;
export const MAX_PLOTTED_ROWS = 5000;

const MAX_BATCH_BYTES = 128 << 20;
const SELECT_OPTIONS = [
  "split",
  "fit_on",
  "classes",
  "balance",
  "fold",
  "partition",
  "fingerprint",
];

export function pickSelectOptions(options) {
  return Object.fromEntries(SELECT_OPTIONS.map((name) => [name, options[name]]));
}

/**
 * Return `{arrays, indexes, selection, stepCount, sources, missing}`. `arrays` maps each name to
 * `{shape, values}`, `sources` maps an index to text, and `missing` maps a name to one flag per value.
 */
export async function fetchBatch(info, options, signal) {
  const fetchRoute = (route, query) => fetchJson(buildDatasetPath(info.name, route, query), signal);
  const { index, ...arrays } = await fetchArrays(info, options, signal);
  const indexes = Array.from(index.values, Number);
  const [selection, { steps }, sources, missing] = await Promise.all([
    fetchRoute("/selection", pickSelectOptions(options)),
    fetchRoute("/batch", { ...options, fields: "index", format: "json" }),
    fetchSources(info, indexes, signal),
    fetchMissingFlags(info, Object.keys(arrays), indexes, signal),
  ]);
  return { arrays, indexes, selection, stepCount: steps ?? Infinity, sources, missing };
}

/** Request one layout whatever the options specify. Images are drawn from unnormalized pixels. */
async function fetchArrays(info, options, signal) {
  const names = [...listRequestedNames(info, options), "index"];
  const layout = { flatten: null, channels_first: null, one_hot: null, dtype: null };
  const units = hasPixels(info) ? { normalize: "none", mean: null, std: null } : {};
  const query = { ...options, ...layout, ...units, fields: names.join(), format: "msgpack" };
  const response = await sendRequest(buildDatasetPath(info.name, "/batch", query), { signal });
  if (response.headers.get("Content-Length") > MAX_BATCH_BYTES) {
    response.body.cancel();
    const limit = `${MAX_BATCH_BYTES >> 20} MiB`;
    throw new Error(`The explorer draws batches of up to ${limit}. Use a smaller batch size.`);
  }
  const [frame] = decodeFrames(await response.arrayBuffer());
  return Object.fromEntries(names.map((name) => [name, getArray(frame, name)]));
}

/** Roles and `index` are top-level keys of a frame. Every other name is nested in `fields`. */
const getArray = (frame, name) => frame.fields?.[name] ?? frame[name];

async function fetchSources(info, indexes, signal) {
  const shownIndexes = indexes.slice(0, MAX_IMAGE_ROWS).filter((index) => index >= 0);
  if (shownIndexes.length === 0) return new Map();
  const query = { index: shownIndexes.join(), fingerprint: info.fingerprint };
  const { file, line, id } = await fetchJson(buildDatasetPath(info.name, "/rows", query), signal);
  return new Map(
    shownIndexes.map((index, row) => [index, formatSource(file[row], line[row], id[row])]),
  );
}

/** A batch has its missing values filled in, so find them in the stored rows. */
async function fetchMissingFlags(info, names, indexes, signal) {
  const canBeFilled = (field) => field.kind === "features" && field.has_missing;
  const filledNames = names.filter((name) => canBeFilled(getField(info, name)));
  if (filledNames.length === 0) return new Map();
  // Padding, whose index is -1, only follows the real rows.
  const body = Uint32Array.from(indexes.slice(0, MAX_PLOTTED_ROWS).filter((index) => index >= 0));
  const query = { fields: filledNames.join(), fingerprint: info.fingerprint };
  const path = buildDatasetPath(info.name, "/stored", query);
  const response = await sendRequest(path, { method: "POST", body, signal });
  const frames = decodeFrames(await response.arrayBuffer());
  const errorFrame = frames.find((frame) => frame.type === "error");
  if (errorFrame) throw new Error(errorFrame.detail);

  const chunks = frames.filter((frame) => frame.type === "rows");
  const listFlags = (name) =>
    chunks.flatMap((chunk) => Array.from(getArray(chunk, name).values, Number.isNaN));
  return new Map(filledNames.map((name) => [name, listFlags(name)]));
}
