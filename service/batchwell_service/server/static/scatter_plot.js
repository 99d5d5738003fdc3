// Two columns of a batch against each other, colored by label.

import { createRange, findExtent } from "./arrays.js";
import { MAX_PLOTTED_ROWS } from "./batch_requests.js";
import { listColumns } from "./columns.js";
import {
  createColorDot,
  createElement,
  createSvgElement,
  createTruncationNote,
  setChildren,
} from "./dom.js";
import { createLabelScale, findLabelName } from "./labels.js";
import { getField, hasPixels, resolveName } from "./schema.js";

const MAX_SELECTABLE_COLUMNS = 2000;
const HEIGHT = 280;
const MARGIN = { right: 12, top: 8, bottom: 22 };
const DIGIT_WIDTH = 7;
const AXIS_PADDING_FRACTION = 0.06;

const axesByFingerprint = new Map(); // Keeps the user's choice from step to step.

/** Return null if the batch has images, or no features. */
export function renderScatterPlot(info, batch) {
  const columns = hasPixels(info) ? [] : listPlottableColumns(info, batch);
  if (columns.length === 0) return null;
  const labels = createLabelScale(info, batch);
  const previousAxes = axesByFingerprint.get(info.fingerprint);
  const axes = previousAxes?.every((index) => columns[index]) ? previousAxes : chooseAxes(columns);
  axesByFingerprint.set(info.fingerprint, axes);

  const container = createElement("div", {});
  const drawPlot = () => {
    const [xColumn, yColumn] = axes.map((index) => columns[index]);
    setChildren(container, renderSvg(xColumn, yColumn, batch, labels, container.clientWidth));
  };
  const axisSelectors = ["X axis", "Y axis"].map((label, axis) => {
    const options = columns.map((column) => createElement("option", {}, column.name));
    const select = createElement("select", {}, options);
    select.selectedIndex = axes[axis];
    select.onchange = () => {
      axes[axis] = select.selectedIndex;
      drawPlot();
    };
    return createElement("label", {}, label, select);
  });
  container.style.height = `${HEIGHT + MARGIN.top}px`;
  new ResizeObserver(() => container.isConnected && drawPlot()).observe(container);

  const legendItems = labels.legend.map(([text, color]) =>
    createElement("span", {}, createColorDot(color), text),
  );
  const legend = createElement("div", { class: "legend" }, legendItems);
  return createElement(
    "div",
    { class: "scatter" },
    createElement("div", { class: "axes" }, axisSelectors, legend),
    container,
    createTruncationNote(MAX_PLOTTED_ROWS, batch.indexes.length, "rows"),
  );
}

/** Return the features, then a regression target if there is one. */
function listPlottableColumns(info, batch) {
  const labelName = findLabelName(info, batch);
  const features = Object.keys(batch.arrays)
    .filter((name) => name !== labelName && getField(info, name).kind === "features")
    .flatMap((name) => listFeatureColumns(info, batch, name));
  if (features.length === 0 || labelName === undefined) return features;
  const labelField = getField(info, labelName);
  if (labelField.kind === "class" || labelField.shape.length > 0) return features;
  const [target] = listColumns(info, batch, labelName, 1);
  return [...features, { ...target, isTarget: true }];
}

function listFeatureColumns(info, batch, name) {
  const isX = resolveName(info, name) === info.roles.x;
  const categoricalSources = isX ? info.inputs.columns.filter((source) => source.categories) : [];
  const { std } = getField(info, name).stats;
  return listColumns(info, batch, name, MAX_SELECTABLE_COLUMNS).map((column, index) => {
    const source = categoricalSources.find((source) => column.name.startsWith(`${source.name}=`));
    const isDiscrete = source !== undefined || std[index] === 0;
    return { ...column, sourceName: source?.name ?? column.name, isDiscrete };
  });
}

/** Prefer continuous columns: one-hot and constant ones put all points in a few corners. */
function chooseAxes(columns) {
  const features = createRange(columns.length).filter((index) => !columns[index].isTarget);
  features.sort((first, second) => columns[first].isDiscrete - columns[second].isDiscrete);
  const [xIndex, secondIndex = xIndex] = features;
  if (columns.at(-1).isTarget) return [xIndex, columns.length - 1];
  const hasOtherSource = (index) => columns[index].sourceName !== columns[xIndex].sourceName;
  return [xIndex, features.find(hasOtherSource) ?? secondIndex];
}

function renderSvg(xColumn, yColumn, { indexes }, labels, width) {
  const rows = createRange(Math.min(indexes.length, MAX_PLOTTED_ROWS)).filter(
    (row) => indexes[row] >= 0,
  );
  const [top, bottom] = [MARGIN.top, HEIGHT - MARGIN.bottom];
  const yScale = createLinearScale(rows.map(yColumn.getValue), bottom, top, 50);
  const maxTickLength = Math.max(2, ...yScale.ticks.map((tick) => String(tick).length));
  const [left, right] = [12 + DIGIT_WIDTH * maxTickLength, width - MARGIN.right];
  const xScale = createLinearScale(rows.map(xColumn.getValue), left, right, 80);

  const xGrid = xScale.ticks.map((tick) => {
    const x = xScale.toPixel(tick);
    return [
      createSvgElement("line", { x1: x, x2: x, y1: top, y2: bottom }),
      createSvgElement("text", { x, y: bottom + 16, "text-anchor": "middle" }, tick),
    ];
  });
  const yGrid = yScale.ticks.map((tick) => {
    const y = yScale.toPixel(tick);
    return [
      createSvgElement("line", { x1: left, x2: right, y1: y, y2: y }),
      createSvgElement("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, tick),
    ];
  });
  const points = rows.map((row) => {
    const isMissing = xColumn.isMissing(row) || yColumn.isMissing(row);
    const attributes = {
      cx: xScale.toPixel(xColumn.getValue(row)),
      cy: yScale.toPixel(yColumn.getValue(row)),
      r: rows.length > 300 ? 3 : 5.5,
      class: isMissing ? "missing" : null,
      "--color": labels.getColor(row),
    };
    const tooltip = `#${indexes[row]}: ${labels.getText(row)}${isMissing ? " (filled in)" : ""}`;
    return createSvgElement("circle", attributes, createSvgElement("title", {}, tooltip));
  });
  const description = `${yColumn.name} against ${xColumn.name}`;
  const attributes = { height: HEIGHT, role: "img", "aria-label": description };
  return createSvgElement("svg", attributes, xGrid, yGrid, points);
}

/** Return `{toPixel(value), ticks}`, with round ticks about `tickSpacing` pixels apart. */
function createLinearScale(values, startPixel, endPixel, tickSpacing) {
  const [minimum, maximum] = values.length > 0 ? findExtent(values) : [0, 1];
  const padding = (maximum - minimum || Math.abs(maximum) || 1) * AXIS_PADDING_FRACTION;
  const [start, end] = [minimum - padding, maximum + padding];
  const targetStep = ((end - start) * tickSpacing) / Math.abs(endPixel - startPixel);
  const powerOfTen = 10 ** Math.floor(Math.log10(targetStep));
  const step = powerOfTen * [1, 2, 5, 10].find((factor) => factor * powerOfTen * 1.4 >= targetStep);
  const firstTick = Math.ceil(start / step);
  const tickCount = Math.floor(end / step) - firstTick + 1;
  return {
    toPixel: (value) => startPixel + ((endPixel - startPixel) * (value - start)) / (end - start),
    ticks: createRange(tickCount).map((index) =>
      Number(((firstTick + index) * step).toPrecision(12)),
    ),
  };
}
