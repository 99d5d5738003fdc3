// One row in detail, and the pairs of rows behind a leak count.

import { buildDatasetPath, fetchJson, sendRequest } from "./api.js";
import { createElement, createMutedText, createTable, createTruncationNote } from "./dom.js";
import { formatInteger, formatSource } from "./format.js";
import { buildViewUrl } from "./page_state.js";
import { getColumnName, isPixelField } from "./schema.js";

const PAIRS_PER_PAGE = 5;
const MAX_VALUES_PER_FIELD = 200;

export function createRowLink(index) {
  return createElement("a", { class: "row-link", href: buildViewUrl({ row: index }) }, `#${index}`);
}

export function describeLeak(key) {
  if (key === "conflicting_rows") return "Rows with an identical row of another label";
  const [firstSplit, secondSplit] = key.split("/");
  return `Rows of ${secondSplit} that are also in ${firstSplit}`;
}

export async function renderLeakPairs(info, options, { leak, leak_offset = 0 }, signal) {
  const query = {
    key: leak,
    offset: leak_offset,
    limit: PAIRS_PER_PAGE,
    fingerprint: info.fingerprint,
  };
  const { total, pairs } = await fetchJson(buildDatasetPath(info.name, "/leaks", query), signal);
  const renderPair = async (pair) => {
    const rows = await Promise.all(pair.map((index) => renderRow(info, options, index, signal)));
    return createElement("div", { class: "row-pair" }, rows);
  };
  const pairElements = await Promise.all(pairs.map(renderPair));

  const start = Number(leak_offset);
  const end = start + pairs.length;
  const createPageLink = (text, offset) =>
    createElement("a", { href: buildViewUrl({ leak, leak_offset: offset }) }, text);
  const pagination = createElement(
    "div",
    { class: "pagination" },
    createMutedText(
      `Pairs ${formatInteger(start + 1)} to ${formatInteger(end)} of ${formatInteger(total)}`,
    ),
    start > 0 && createPageLink("Previous pairs", Math.max(0, start - PAIRS_PER_PAGE)),
    end < total && createPageLink("Next pairs", end),
  );
  return [pagination, pairElements];
}

export async function renderRow(info, options, index, signal) {
  const route = `/rows/${encodeURIComponent(index)}`;
  const query = { ...options, step: null, fields: null };
  const row = await fetchJson(buildDatasetPath(info.name, route, query), signal);
  const images = await Promise.all(
    listImageQueries(info).map((imageQuery) => {
      const path = buildDatasetPath(info.name, route, { ...query, ...imageQuery, format: "png" });
      return fetchImage(path, imageQuery.field ?? "mask over image", signal);
    }),
  );
  const properties = {
    Index: createRowLink(row.index),
    Split: row.split,
    Label: row.label,
    Source: formatSource(row.file, row.line, row.id),
    Position: renderPosition(row, options),
  };
  const terms = Object.entries(properties)
    .filter(([, content]) => content)
    .map(([name, content]) => [createElement("dt", {}, name), createElement("dd", {}, content)]);
  return createElement(
    "article",
    { class: "row", "aria-label": `Row ${row.index}` },
    images.length > 0 && createElement("div", { class: "row-images" }, images),
    createElement("dl", {}, terms),
    renderValues(info, row),
  );
}

/** One query per image or mask field and, if there are both kinds, one for the overlay. */
function listImageQueries(info) {
  const pixelFields = Object.entries(info.fields).filter(([, field]) => isPixelField(field));
  const queries = pixelFields.map(([name]) => ({ field: name }));
  const kinds = new Set(pixelFields.map(([, field]) => field.kind));
  return kinds.size > 1 ? [...queries, {}] : queries;
}

/** An `img` element could not send the token. */
async function fetchImage(path, caption, signal) {
  const response = await sendRequest(path, { signal });
  const bitmap = await createImageBitmap(await response.blob());
  const { width, height } = bitmap;
  const canvas = createElement("canvas", { width, height, role: "img", "aria-label": caption });
  canvas.classList.toggle("pixelated", Math.max(width, height) < 160);
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  const captionElement = createElement("figcaption", {}, `${caption}, ${height} × ${width}`);
  return createElement("figure", {}, canvas, captionElement);
}

function renderPosition({ index, position }, { seed = 0, epoch = 0, shard }) {
  if (position === null) return createMutedText("Not served with the current options");
  const changedOptions = { step: position.step };
  let text = `Step ${position.step}`;
  if (shard) {
    const shardCount = shard.match(/\d+/g).at(-1);
    changedOptions.shard = `${position.shard},${shardCount}`;
    text += ` of shard ${position.shard}`;
  }
  const link = createElement("a", { href: buildViewUrl({ row: index }, changedOptions) }, text);
  return [link, `, offset ${position.offset} `, createMutedText(`(seed ${seed}, epoch ${epoch})`)];
}

function renderValues(info, row) {
  const tableRows = [];
  let valueCount = 0;
  for (const [name, field] of Object.entries(info.fields)) {
    const isShownAsLabel = name === info.roles.y && field.kind === "class";
    if (isPixelField(field) || isShownAsLabel) continue;
    const values = [row.values[name]].flat(Infinity);
    valueCount += values.length;
    values.slice(0, MAX_VALUES_PER_FIELD).forEach((value, index) => {
      tableRows.push([getColumnName(info, name, index), renderValue(field, value)]);
    });
  }
  if (valueCount === 0) return null;
  const table = createTable(`Values of row ${row.index}`, ["column", "stored value"], tableRows);
  return createElement(
    "div",
    {},
    table,
    createTruncationNote(tableRows.length, valueCount, "values"),
  );
}

function renderValue(field, value) {
  if (value === null) return createElement("td", { class: "missing" }, "missing");
  return field.classes?.[value] ?? String(value);
}
