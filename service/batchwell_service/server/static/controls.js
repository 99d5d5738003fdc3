// The form of options, and the keys that step through a pass.

import { isOn } from "./address.js";
import { hasImages } from "./batch.js";
import { byId, fill, html } from "./dom.js";
import { count, counted } from "./format.js";

const form = byId("options");
const inputs = [...form.querySelectorAll("[name]")];
const stepButtons = { ArrowLeft: byId("previous"), ArrowRight: byId("next") };

// After a change to any other option, the old step may be past the end.
const KEEP_THE_STEP = ["step", "seed", "epoch", "augment", "normalize", "balance"];

let shown = {};
let classes = [];
let steps = Infinity;
let change;

/** Call `onChange(options)` whenever the user asks for other options. */
export function listen(onChange) {
  change = (name, value) => {
    const options = {
      ...shown,
      ...(KEEP_THE_STEP.includes(name) ? {} : { step: "" }),
      [name]: value,
    };
    onChange(Object.fromEntries(Object.entries(options).filter(([, text]) => text !== "")));
  };
  form.onchange = ({ target }) => {
    const text = target.type === "checkbox" && !target.checked ? "" : target.value.trim();
    if (target.name !== "classes") return change(target.name, text);
    const unknown = text.split(",").find((word) => isUnknownNumber(word.trim()));
    target.setCustomValidity(unknown ? `No class is named ${unknown.trim()}.` : "");
    if (target.reportValidity()) change(target.name, eachClass(text, inAddress));
  };
  stepButtons.ArrowLeft.onclick = () => move(-1);
  stepButtons.ArrowRight.onclick = () => move(1);
  addEventListener("keydown", (event) => {
    const isTaken =
      event.altKey ||
      event.ctrlKey ||
      event.metaKey ||
      event.target.closest("input, select, pre, .scroll");
    if (!isTaken && form.offsetParent) stepButtons[event.key]?.click();
  });
}

// The field takes the names that the page shows. In an address, digits are a class's number.
const eachClass = (text, spell) => text.replace(/[^,]+/g, (word) => spell(word.trim()));
const isDigits = (word) => /^-?\d+$/.test(word);
const isUnknownNumber = (word) =>
  isDigits(word) && classes.some(isDigits) && !classes.includes(word);
const inAddress = (word) =>
  isDigits(word) && classes.includes(word) ? classes.indexOf(word) : word;
const inField = (word) =>
  isDigits(word) && classes[word]?.includes(",") === false ? classes[word] : word;

const step = () => Number(shown.step) || 0;

function move(by) {
  const next = Math.max(0, Math.min(step() + by, steps - 1));
  if (next !== step()) change("step", String(next));
}

export function showOptions(info, options) {
  classes = info.classes ?? [];
  for (const input of inputs) {
    const value = options[input.name] ?? "";
    if (input.type === "checkbox") input.checked = isOn(value);
    // The field in use may hold something new that is not entered yet.
    else if (input !== document.activeElement || value !== (shown[input.name] ?? ""))
      input.value = input.name === "classes" ? eachClass(value, inField) : value;
    if (input.selectedIndex < 0) input.selectedIndex = 0;
  }
  shown = options;
  const has = { images: hasImages(info), classes: info.classes !== null };
  for (const label of form.querySelectorAll("[data-needs]")) {
    label.hidden = !has[label.dataset.needs] && !(label.control.name in options);
  }
  fill(
    byId("splits"),
    Object.keys(info.splits).map((name) => html("option", {}, name)),
  );
  fill(byId("others"), Object.keys(options).filter(hasNoField).map(chip));
}

const hasNoField = (name) => !inputs.some((input) => input.name === name);

/** An option that came with the address, such as a shard. */
function chip(name) {
  const attributes = {
    type: "button",
    "aria-label": `Remove ${name}`,
    onclick: () => change(name, ""),
  };
  return html("button", attributes, `${name}=${shown[name]} ×`);
}

/** Where the batch lies in its pass; null if there is no batch. */
export function showPosition(batch) {
  steps = batch?.steps ?? Infinity;
  stepButtons.ArrowLeft.ariaDisabled = step() === 0;
  stepButtons.ArrowRight.ariaDisabled = step() >= steps - 1;
  const length = steps === Infinity ? "endless" : counted(steps, "step");
  const rows = batch && `${count(batch.index.length)} of ${counted(batch.selection.rows, "row")}`;
  fill(byId("position"), batch && `${rows} · ${length}`);
}
