// A batch as a table.

import { computeSum, countElements } from "./arrays.js";
import { listColumns } from "./columns.js";
import {
  createColorDot,
  createElement,
  createNote,
  createTable,
  createTruncationNote,
} from "./dom.js";
import { createLabelScale, findLabelName } from "./labels.js";
import { createRowLink } from "./row_view.js";
import { getField, hasPixels, isPixelField } from "./schema.js";

const MAX_ROWS = 256;
const MAX_COLUMNS = 64;

/** Return null if the image grid already shows every field. */
export function renderBatchTable(info, batch) {
  const labelName = findLabelName(info, batch);
  const names = Object.keys(batch.arrays).filter((name) => {
    const field = getField(info, name);
    const isScalarLabel = name === labelName && field.shape.length === 0;
    return !isPixelField(field) && !isScalarLabel;
  });
  if (names.length === 0 && hasPixels(info)) return null;

  const vectorCount = names.filter((name) => getField(info, name).shape.length > 0).length;
  const columnsPerField = Math.ceil(MAX_COLUMNS / vectorCount);
  const columns = names.flatMap((name) => listColumns(info, batch, name, columnsPerField));
  const totalColumnCount = computeSum(
    names.map((name) => countElements(getField(info, name).shape)),
  );
  const labels = createLabelScale(info, batch);
  const hasLabel = info.roles.y !== null;
  const rows = batch.indexes
    .slice(0, MAX_ROWS)
    .map((index, row) => [
      index >= 0 && createRowLink(index),
      ...(hasLabel ? [[createColorDot(labels.getColor(row)), labels.getText(row)]] : []),
      ...columns.map((column) => renderCell(column, row)),
      createElement("td", { class: "text muted source" }, batch.sources.get(index)),
    ]);
  const textColumnNames = hasLabel ? ["index", "label"] : ["index"];
  const sourceHeader = createElement("th", { class: "text" }, "source");
  const header = [...textColumnNames, ...columns.map((column) => column.name), sourceHeader];
  const table = createTable("Rows of the batch", header, rows, textColumnNames.length);
  return [
    table,
    table.querySelector(".missing") &&
      createNote("Values in parentheses are missing in the source and were filled in."),
    createTruncationNote(MAX_ROWS, batch.indexes.length, "rows"),
    createTruncationNote(columns.length, totalColumnCount, "columns"),
  ];
}

function renderCell(column, row) {
  if (!column.isMissing(row)) return column.getText(row);
  const attributes = { class: "missing", title: "Missing, and filled in" };
  return createElement("td", attributes, `(${column.getText(row)})`);
}
