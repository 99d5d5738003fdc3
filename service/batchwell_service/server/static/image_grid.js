// A batch of images as a grid, with each mask drawn over its image.

import { findExtent, getRow } from "./arrays.js";
import { MAX_IMAGE_ROWS } from "./batch_requests.js";
import { createColorDot, createElement, createNote, createTruncationNote } from "./dom.js";
import { createLabelScale } from "./labels.js";
import { createRowLink } from "./row_view.js";
import { getField } from "./schema.js";

const MAX_SMALL_IMAGE_SIZE = 96;
// These two constants match format=png.
const MIN_VISIBLE_MAXIMUM = 64;
const MASK_COLORS = [
  ...[
    [230, 25, 75],
    [60, 180, 75],
    [0, 130, 200],
    [255, 225, 25],
    [145, 30, 180],
  ],
  ...[
    [70, 240, 240],
    [245, 130, 48],
    [240, 50, 230],
    [210, 245, 60],
    [0, 128, 128],
  ],
];

// Created once, so that it keeps its state from step to step. batch.css applies it.
const maskCheckbox = createElement("input", { type: "checkbox", checked: "" });
const maskToggle = createElement("label", { class: "mask-toggle" }, maskCheckbox, "Show masks");

/** Return null if the batch has no image or mask. */
export function renderImageGrid(info, batch) {
  const layerSets = listLayerSets(info, Object.keys(batch.arrays));
  if (layerSets.length === 0) return null;
  const labels = createLabelScale(info, batch);
  const figures = batch.indexes.slice(0, MAX_IMAGE_ROWS).map((index, row) => {
    const label = labels.getText(row);
    const tiles = layerSets.map((layers) =>
      renderTile(info, batch, layers, row, label || `Row ${index}`),
    );
    const source = batch.sources.get(index);
    const caption = createElement(
      "figcaption",
      {},
      label !== "" &&
        createElement("span", { title: label }, createColorDot(labels.getColor(row)), label),
      index >= 0 && [createRowLink(index), createElement("small", { title: source }, source)],
    );
    return createElement("figure", {}, tiles, caption);
  });
  const [{ image, mask }] = layerSets;
  const [, height, width] = batch.arrays[image ?? mask].shape;
  const isLarge = Math.max(height, width) > MAX_SMALL_IMAGE_SIZE;
  return [
    mask !== undefined && maskToggle,
    createElement("div", { class: isLarge ? "image-grid large" : "image-grid" }, figures),
    createTruncationNote(MAX_IMAGE_ROWS, batch.indexes.length, "images"),
    createNote(`${height} × ${width} pixels, after augmentation and before normalization.`),
  ];
}

/** Return one `{image, mask}` per tile of a row. Every mask is drawn over the first image. */
function listLayerSets(info, names) {
  const images = names.filter((name) => getField(info, name).kind === "image");
  const masks = names.filter((name) => getField(info, name).kind === "mask");
  const imagesWithoutMask = masks.length > 0 ? images.slice(1) : images;
  return [
    ...masks.map((mask) => ({ image: images[0], mask })),
    ...imagesWithoutMask.map((image) => ({ image })),
  ];
}

function renderTile(info, batch, { image, mask }, row, label) {
  const canvases = [];
  if (image !== undefined) {
    const valueRange = getValueRange(getField(info, image));
    const getColor = (channels) => getImageColor(channels, valueRange);
    canvases.push(drawCanvas(getRow(batch.arrays[image], row), "image", getColor));
  }
  if (mask !== undefined) {
    canvases.push(drawCanvas(getRow(batch.arrays[mask], row), "mask", getMaskColor));
  }
  const className = batch.indexes[row] < 0 ? "tile padding" : "tile";
  return createElement("div", { class: className, role: "img", "aria-label": label }, canvases);
}

/** `getColor` maps one pixel's channels to RGB, or to null for a transparent pixel. */
function drawCanvas({ shape: [height, width, channelCount = 1], values }, className, getColor) {
  const imageData = new ImageData(width, height);
  const channels = new Array(channelCount);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let channel = 0; channel < channelCount; channel++) {
      channels[channel] = Number(values[pixel * channelCount + channel]);
    }
    const color = getColor(channels);
    if (color === null) continue;
    imageData.data.set(color, 4 * pixel);
    imageData.data[4 * pixel + 3] = 255;
  }
  const canvas = createElement("canvas", { width, height, class: className });
  canvas.getContext("2d").putImageData(imageData, 0, 0);
  return canvas;
}

/** Return the values that are drawn as black and as white. */
function getValueRange({ dtype, stats }) {
  const [minimum, maximum] = findExtent([...stats.min, ...stats.max]);
  if (dtype === "uint8" && maximum >= MIN_VISIBLE_MAXIMUM) return [0, 255];
  return [minimum, maximum > minimum ? maximum : minimum + 1];
}

/** Three or four channels are color, and any other number is averaged to grey. */
function getImageColor(channels, [black, white]) {
  const scaleValue = (value) => (255 * (value - black)) / (white - black);
  if (channels.length === 3 || channels.length === 4) {
    return [scaleValue(channels[0]), scaleValue(channels[1]), scaleValue(channels[2])];
  }
  const grey = scaleValue(channels.reduce((sum, value) => sum + value) / channels.length);
  return [grey, grey, grey];
}

/** Label 0 is the background. Of several channels, the first nonzero one is the label. */
function getMaskColor(channels) {
  const label = channels.length === 1 ? channels[0] : channels.findIndex(Boolean) + 1;
  return label === 0 ? null : MASK_COLORS.at((label - 1) % MASK_COLORS.length);
}
