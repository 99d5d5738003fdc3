// A row's `y` as text and as a color.

import { findExtent, getRow } from "./arrays.js";
import { formatNumber } from "./format.js";
import { getColumnName, getField, isPixelField, resolveName } from "./schema.js";

const CLASS_COLORS = [
  ...["#14a394", "#ee8a2b", "#7a6ff0", "#e2557f", "#3d93e6"],
  ...["#86b130", "#c65fd1", "#d9b117", "#a5714f", "#7d8ba1"],
];
const GOLDEN_ANGLE_DEGREES = 137.5;
const MAX_VECTOR_VALUES = 8;

/** Return the name under which `y` was requested, or undefined. */
export function findLabelName(info, batch) {
  return Object.keys(batch.arrays).find((name) => resolveName(info, name) === info.roles.y);
}

/** Return `{getText(row), getColor(row), legend}`. `legend` lists `[text, color]` pairs. */
export function createLabelScale(info, batch) {
  const scale = createScaleForField(info, batch);
  const isPadding = (row) => batch.indexes[row] < 0;
  return {
    legend: scale.legend,
    getText: (row) => (isPadding(row) ? "padding" : scale.getText(row)),
    getColor: (row) => (isPadding(row) ? "var(--border)" : scale.getColor(row)),
  };
}

function createScaleForField(info, batch) {
  const name = findLabelName(info, batch);
  if (name === undefined) return createUncoloredScale(() => "no label");
  const [field, y] = [getField(info, name), batch.arrays[name]];
  if (field.kind === "class")
    return createClassScale(y.values, batch.selection.classes, info.classes);
  if (isPixelField(field)) return createUncoloredScale(() => "");
  if (field.shape.length === 0) return createRegressionScale(y.values, batch.indexes);
  return createUncoloredScale((row) => formatVectorLabel(info, getRow(y, row).values));
}

function createUncoloredScale(getText) {
  return { getText, getColor: () => "var(--muted)", legend: [] };
}

/** Colors follow the stored classes, because the `classes` option renumbers `y`. */
function createClassScale(y, selectedClasses, storedClasses) {
  const getClassColor = (name) => {
    const index = storedClasses.indexOf(name);
    return CLASS_COLORS[index] ?? `hsl(${(index * GOLDEN_ANGLE_DEGREES) % 360} 55% 55%)`;
  };
  const legendClasses = selectedClasses.length <= CLASS_COLORS.length ? selectedClasses : [];
  return {
    getText: (row) => selectedClasses[y[row]],
    getColor: (row) => getClassColor(selectedClasses[y[row]]),
    legend: legendClasses.map((name) => [name, getClassColor(name)]),
  };
}

function createRegressionScale(y, indexes) {
  const [minimum, maximum] = findExtent(
    Array.from(y, Number).filter((_, row) => indexes[row] >= 0),
  );
  const interpolateColor = (value) => {
    const percent = (100 * (Number(value) - minimum)) / (maximum - minimum || 1);
    return `color-mix(in oklch, #f5a524 ${percent.toFixed(1)}%, #5b5bf0)`;
  };
  const legendValues = minimum < maximum ? [minimum, (minimum + maximum) / 2, maximum] : [];
  return {
    getText: (row) => formatNumber(y[row]),
    getColor: (row) => interpolateColor(y[row]),
    legend: legendValues.map((value) => [formatNumber(value), interpolateColor(value)]),
  };
}

/** A multi-label row lists the labels that are set; any other vector lists its first values. */
function formatVectorLabel(info, values) {
  const numbers = Array.from(values, Number);
  if (numbers.every((number) => number === 0 || number === 1)) {
    const names = numbers.flatMap((number, index) =>
      number ? getColumnName(info, "y", index) : [],
    );
    return names.join(", ") || "none";
  }
  const text = numbers.slice(0, MAX_VECTOR_VALUES).map(formatNumber).join(", ");
  return numbers.length > MAX_VECTOR_VALUES ? `${text}, …` : text;
}
