// Queries on a dataset's info. A `name` is a role (x, y, weight) or the name of a field.

import { computeSum, countElements } from "./arrays.js";

export const ROLES = ["x", "y", "weight"];

// The `weight` that marks padding, in a dataset that stores no weights.
const PADDING_WEIGHT_FIELD = { kind: "raw", dtype: "float32", shape: [] };

export const isReady = (info) => info.status === "ready";

export const isPixelField = (field) => field.kind === "image" || field.kind === "mask";

export const hasPixels = (info) => Object.values(info.fields).some(isPixelField);

export const countRows = (splits) => computeSum(Object.values(splits).map((split) => split.rows));

export const resolveName = (info, name) => (ROLES.includes(name) && info.roles[name]) || name;

export const getField = (info, name) =>
  info.fields[resolveName(info, name)] ?? PADDING_WEIGHT_FIELD;

export const findRole = (info, fieldName) => ROLES.find((role) => info.roles[role] === fieldName);

/** Return the names that the page shows: the `fields` option, or else every field. */
export function listRequestedNames(info, options) {
  if (options.fields) return options.fields.split(",").filter((name) => name !== "index");
  const names = new Set(Object.keys(info.fields).map((name) => findRole(info, name) ?? name));
  if (options.split?.includes("unlabelled")) names.delete("y");
  if (options.remainder === "pad") names.add("weight");
  return [...names];
}

/** Return the name of the element at `index` in a flattened row of the field. */
export function getColumnName(info, name, index) {
  const fieldName = resolveName(info, name);
  const { shape } = getField(info, name);
  const role = findRole(info, fieldName);
  const sourceNames = { x: info.features, y: info.inputs.label }[role];
  if (sourceNames?.length === countElements(shape)) return sourceNames[index];
  return shape.length === 0 ? fieldName : `${fieldName}[${index}]`;
}
