// The cards beside the batch: splits, classes, statistics, fields and the leak report.

import { computeSum, createRange, findExtent } from "./arrays.js";
import {
  createColorDot,
  createElement,
  createMutedText,
  createNote,
  createTable,
  createTitleBar,
  createTruncationNote,
} from "./dom.js";
import { formatCompactNumber, formatCount, formatInteger } from "./format.js";
import { buildViewUrl } from "./page_state.js";
import { describeLeak } from "./row_view.js";
import { countRows, findRole, getColumnName } from "./schema.js";

const MAX_TABLE_ROWS = 200;
const MAX_LISTED_CLASSES = 10;
const STATISTICS = ["mean", "std", "min", "max"];

/** The cards that follow the `fold`, `partition` and `classes` options. */
export function renderSelectionCards(info, options, summary, selection) {
  const filters = ["fold", "partition", "classes"].filter((name) => options[name]);
  const scope = filters.length > 0 ? `, with the chosen ${filters.join(" and ")}` : "";
  const fieldsWithStats = Object.entries(selection.fields).filter(([, field]) => field.stats);
  return [
    createCard(
      "Splits",
      formatCount(countRows(summary.splits), "row") + scope,
      renderSplits(summary),
    ),
    summary.classes &&
      createCard(
        "Classes",
        `${formatInteger(summary.classes.length)} in all${scope}`,
        renderClassCounts(summary),
      ),
    fieldsWithStats.length > 0 &&
      createCard(
        "Statistics",
        "for normalizing, in stored units",
        fieldsWithStats.map(([name, field]) => renderStatistics(info, name, field)),
      ),
  ];
}

export function renderDatasetCards(info) {
  return [
    createCard("Fields", null, renderFields(info)),
    createCard("Leak report", "of the stored splits", renderLeakReport(info)),
  ];
}

function createCard(title, subtitle, content) {
  const titleBar = createTitleBar(title, createMutedText(subtitle));
  return createElement("section", { class: "card", "aria-label": title }, titleBar, content);
}

function getSplitColor(splitIndex) {
  const percent = [100, 60, 32][splitIndex] ?? 18;
  return `color-mix(in srgb, var(--accent) ${percent}%, var(--inset))`;
}

function renderStackedBar(rowCounts, width) {
  const segments = rowCounts.map(
    (rowCount, splitIndex) =>
      rowCount > 0 &&
      createElement("i", { "--weight": rowCount, "--color": getSplitColor(splitIndex) }),
  );
  return createElement("div", { class: "stacked-bar", "--width": width }, segments);
}

function renderSplits({ splits }) {
  const legendItems = Object.entries(splits).map(([name, { rows }], splitIndex) => {
    const dot = createColorDot(getSplitColor(splitIndex));
    return createElement("span", {}, dot, `${name} `, createMutedText(formatInteger(rows)));
  });
  return [
    renderStackedBar(Object.values(splits).map((split) => split.rows)),
    createElement("div", { class: "split-legend" }, legendItems),
  ];
}

function renderClassCounts({ classes, splits }) {
  const getCounts = (classIndex) =>
    Object.values(splits).map((split) => split.class_counts[classIndex]);
  const classIndexes = createRange(classes.length);
  const totals = classIndexes.map((classIndex) => computeSum(getCounts(classIndex)));
  const [, maxTotal] = findExtent(totals);
  if (classes.length > MAX_TABLE_ROWS) {
    classIndexes.sort((first, second) => totals[second] - totals[first]);
  }
  const rows = classIndexes.slice(0, MAX_TABLE_ROWS).map((classIndex) => {
    const counts = getCounts(classIndex);
    const bar = renderStackedBar(counts, `${(100 * totals[classIndex]) / maxTotal}%`);
    return [
      classes[classIndex],
      createElement("td", { class: "bar" }, bar),
      ...counts.map(formatInteger),
    ];
  });
  return [
    createTable("Rows per class and split", ["class", "", ...Object.keys(splits)], rows),
    createTruncationNote(MAX_TABLE_ROWS, classes.length, "classes, by size"),
  ];
}

function renderStatistics(info, name, field) {
  const hasColumns = field.shape.length <= 1;
  const entryCount = field.stats.mean.length;
  const rows = createRange(Math.min(entryCount, MAX_TABLE_ROWS)).map((index) => [
    hasColumns ? insertWordBreaks(getColumnName(info, name, index)) : String(index),
    ...STATISTICS.map((statistic) => formatCompactNumber(field.stats[statistic][index])),
  ]);
  const header = [hasColumns ? "column" : `${name} channel`, ...STATISTICS];
  return [
    createTable(`Statistics of ${name}`, header, rows),
    createTruncationNote(MAX_TABLE_ROWS, entryCount, "columns"),
  ];
}

/** Let a long name wrap after = or _ rather than within a word. */
function insertWordBreaks(name) {
  return name.split(/(?<=[=_])/).map((word) => [word, createElement("wbr", {})]);
}

function renderFields(info) {
  const rows = Object.entries(info.fields).map(([name, field]) => {
    const role = findRole(info, name);
    const roleSuffix = role && role !== name ? createMutedText(` (${role})`) : null;
    return [[insertWordBreaks(name), roleSuffix], field.kind, field.dtype, formatShape(field)];
  });
  return createTable("Fields of a row", ["name", "kind", "dtype", "shape"], rows);
}

function formatShape(field) {
  if (field.encoded) return "encoded";
  return field.shape.join(" × ") || "scalar";
}

function renderLeakReport(info) {
  const items = listLeakFindings(info.leaks).map((finding) => createElement("li", {}, finding));
  const passedChecks = listPassedChecks(info);
  return [
    items.length > 0 && createElement("ul", { class: "findings" }, items),
    passedChecks.length > 0 && createNote(`Checked: ${passedChecks.join(", ")}.`),
  ];
}

function listLeakFindings({ shared_rows, conflicting_rows, missing_classes, coincidental_rows }) {
  const counts = Object.entries({ ...shared_rows, conflicting_rows }).filter(
    ([, count]) => count > 0,
  );
  const findings = counts.map(([key, count]) => {
    const text = `${describeLeak(key)}: ${formatInteger(count)}`;
    return createElement("a", { href: buildViewUrl({ leak: key }) }, text);
  });
  for (const [split, names] of Object.entries(missing_classes)) {
    const listed = names.slice(0, MAX_LISTED_CLASSES).map((name) => `'${name}'`);
    const omittedCount = names.length - listed.length;
    const suffix = omittedCount > 0 ? ` and ${formatInteger(omittedCount)} more` : "";
    findings.push(`Classes missing from ${split}: ${listed.join(", ")}${suffix}`);
  }
  if (coincidental_rows > 0) {
    findings.push(
      `Rows that equal another by chance, not checked: ${formatInteger(coincidental_rows)}`,
    );
  }
  return findings;
}

function listPassedChecks({ leaks, roles, classes, inputs }) {
  const isEmpty = (object) => Object.keys(object).length === 0;
  const comparedRows = leaks.coincidental_rows === 0;
  const checks = {
    "no identical rows across splits": comparedRows && isEmpty(leaks.shared_rows),
    "no identical rows with different labels": comparedRows && roles.y && !leaks.conflicting_rows,
    "no group in two splits": inputs.group.length > 0 && isEmpty(leaks.shared_rows),
    "no class missing from a split": classes && isEmpty(leaks.missing_classes),
  };
  return Object.keys(checks).filter((name) => checks[name]);
}
