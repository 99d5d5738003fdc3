// The fields of a batch that are not images or masks, flattened into columns.

import { countElements, createRange } from "./arrays.js";
import { formatNumber } from "./format.js";
import { getColumnName, getField } from "./schema.js";

/** Return the first `maxCount` columns of `name`, as `{name, getValue, getText, isMissing}`. */
export function listColumns(info, batch, name, maxCount) {
  const field = getField(info, name);
  const rowSize = countElements(field.shape);
  const missingFlags = batch.missing.get(name);
  return createRange(Math.min(rowSize, maxCount)).map((index) => {
    const readValue = (row) => batch.arrays[name].values[row * rowSize + index];
    return {
      name: getColumnName(info, name, index),
      getValue: (row) => Number(readValue(row)),
      getText: (row) => field.classes?.[readValue(row)] ?? formatNumber(readValue(row)),
      isMissing: (row) => missingFlags?.[row * rowSize + index] ?? false,
    };
  });
}
