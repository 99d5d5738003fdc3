// The form of options, and the buttons and keys that step through a pass.

import { createElement, getElement, setChildren } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { parseBoolean } from "./page_state.js";
import { hasPixels } from "./schema.js";

const DEFAULT_BATCH_SIZE = 32;
// After a change to any other option, the same step may be out of range.
const STEP_PRESERVING_OPTIONS = [
  ...["step", "seed", "epoch", "balance"],
  ...["augment", "normalize", "mean", "std", "image_size", "crop_fraction", "fields"],
];

const form = getElement("options");
const inputs = [...form.querySelectorAll("[name]")];
const stepButtons = { ArrowLeft: getElement("previous"), ArrowRight: getElement("next") };

let currentOptions = {};
let classNames = [];
let stepCount = Infinity;
let changeListener;

/** Call `onChange(options)` whenever the user changes an option. */
export function initializeForm(onChange) {
  changeListener = onChange;
  for (const input of inputs) input.onchange = () => handleInputChange(input);
  stepButtons.ArrowLeft.onclick = () => moveStep(-1);
  stepButtons.ArrowRight.onclick = () => moveStep(1);
  addEventListener("keydown", (event) => {
    const hasModifier = event.altKey || event.ctrlKey || event.metaKey;
    const targetUsesArrows = event.target.closest("input, select, pre, .scroll");
    if (!hasModifier && !targetUsesArrows && form.offsetParent) stepButtons[event.key]?.click();
  });
}

/** Apply text that was typed without Enter. Return whether the form is valid. */
export function commitPendingInput() {
  if (inputs.includes(document.activeElement)) document.activeElement.blur();
  return form.reportValidity();
}

export function parseBatchSize({ batch_size }) {
  return batch_size === "all" ? Infinity : Number(batch_size ?? DEFAULT_BATCH_SIZE);
}

export function renderOptions(info, options) {
  classNames = info.classes ?? [];
  for (const input of inputs) renderInput(input, options[input.name] ?? "");
  currentOptions = options;
  setChildren(getElement("step-notice"));

  const capabilities = { pixels: hasPixels(info), classes: info.classes !== null };
  for (const label of form.querySelectorAll("[data-requires]")) {
    label.hidden = !capabilities[label.dataset.requires] && !(label.control.name in options);
  }
  const splitOptions = Object.keys(info.splits).map((name) => createElement("option", {}, name));
  setChildren(getElement("splits"), splitOptions);
  const hasControl = (name) =>
    name === "fingerprint" || inputs.some((input) => input.name === name);
  const otherNames = Object.keys(options).filter((name) => !hasControl(name));
  setChildren(getElement("other-options"), otherNames.map(createOptionChip));
}

/** Show the batch's size and the length of its pass. `batch` is null after an error. */
export function renderPosition(batch) {
  stepCount = batch?.stepCount ?? Infinity;
  stepButtons.ArrowLeft.ariaDisabled = getStep() === 0;
  stepButtons.ArrowRight.ariaDisabled = getStep() >= stepCount - 1;
  let text = "";
  if (batch) {
    const rows = `${formatInteger(batch.indexes.length)} of ${formatCount(batch.selection.rows, "row")}`;
    text = `${rows} · ${stepCount === Infinity ? "endless" : formatCount(stepCount, "step")}`;
  }
  setChildren(getElement("position"), text);
}

function renderInput(input, value) {
  if (input.type === "checkbox") {
    input.checked = parseBoolean(value);
    return;
  }
  const isUnchanged = value === (currentOptions[input.name] ?? "");
  if (input === document.activeElement && isUnchanged) return; // Keep uncommitted text.
  input.value = input.name === "classes" ? mapClasses(value, convertNumberToClassName) : value;
  input.setCustomValidity("");
  if (input.selectedIndex < 0) input.selectedIndex = 0;
}

/** A button that removes an option without its own input, such as `shard` from a pasted URL. */
function createOptionChip(name) {
  const onclick = () => changeOption(name, "");
  const attributes = { type: "button", "aria-label": `Remove ${name}`, onclick };
  return createElement("button", attributes, `${name}=${currentOptions[name]} ×`);
}

function handleInputChange(input) {
  const text = input.type === "checkbox" && !input.checked ? "" : input.value.trim();
  if (input.name !== "classes") return changeOption(input.name, text);
  const unknownName = text
    .split(",")
    .map((word) => word.trim())
    .find(isUnknownNumericName);
  input.setCustomValidity(unknownName ? `No class is named ${unknownName}.` : "");
  if (input.reportValidity()) changeOption("classes", mapClasses(text, convertClassNameToNumber));
}

function changeOption(name, value) {
  const options = { ...currentOptions, [name]: value || undefined };
  const oldStep = getStep();
  if (STEP_PRESERVING_OPTIONS.includes(name) || oldStep === 0) return changeListener(options);

  let notice = `Changing ${name} selects other rows, so the step is reset from ${oldStep} to 0.`;
  let step = 0;
  if (name === "batch_size") {
    const firstRow = oldStep * parseBatchSize(currentOptions);
    step = Math.floor(firstRow / parseBatchSize(options));
    if (!Number.isFinite(step)) step = 0;
    notice = `The rows of step ${oldStep} start in step ${step} at this batch size.`;
  }
  changeListener({ ...options, step: step || undefined });
  setChildren(getElement("step-notice"), notice);
}

const getStep = () => Number(currentOptions.step) || 0;

function moveStep(offset) {
  const step = Math.max(0, Math.min(getStep() + offset, stepCount - 1));
  if (step !== getStep()) changeOption("step", String(step));
}

// The input takes class names as the page shows them. In a URL, digits are a class's number.

const mapClasses = (text, convert) => text.replace(/[^,]+/g, (word) => convert(word.trim()));

const isNumeric = (word) => /^-?\d+$/.test(word);

function isUnknownNumericName(word) {
  return isNumeric(word) && classNames.some(isNumeric) && !classNames.includes(word);
}

function convertClassNameToNumber(word) {
  return isNumeric(word) && classNames.includes(word) ? classNames.indexOf(word) : word;
}

function convertNumberToClassName(word) {
  const name = isNumeric(word) ? classNames[word] : undefined;
  return name === undefined || name.includes(",") ? word : name;
}
