// The curl and Python code for the current options. Neither contains the token.

import { ROOT_URL, buildDatasetPath, hasToken } from "./api.js";
import { computeSum, countElements } from "./arrays.js";
import { getElement, setChildren } from "./dom.js";
import { commitPendingInput, parseBatchSize } from "./options_form.js";
import { ROLES, countRows, getField, isPixelField, listRequestedNames } from "./schema.js";

const MAX_PRINTED_VALUES = 1e6; // More would flood a terminal, or exceed the limit for JSON.
const MAX_LINE_LENGTH = 88;
const DEFAULT_IMAGE_SIZE = "224";
const TUPLE_OPTIONS = ["fold", "shard", "image_size", "mean", "std"];
const PYTHON_CONSTANTS = new Map(Object.entries({ true: "True", false: "False", all: "None" }));

/** Needs no response from the server, so the code never lags behind the form. */
export function renderSnippets(info, options) {
  setChildren(getElement("curl-code"), formatCurlCommand(info, options));
  setChildren(getElement("python-code"), formatPythonProgram(info, options));
}

export function initializeCopyButtons() {
  for (const button of document.querySelectorAll("[data-copy]")) {
    // Keep the focus until the click: committing an input earlier could move the button.
    button.onmousedown = (event) => event.preventDefault();
    button.onclick = () => {
      if (!commitPendingInput()) return;
      button.textContent = copyText(getElement(button.dataset.copy)) ? "Copied" : "Selected";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    };
  }
}

/** Unlike navigator.clipboard, execCommand also works over plain HTTP. */
function copyText(element) {
  const writePlainText = (event) => {
    event.clipboardData.setData("text/plain", element.textContent);
    event.preventDefault();
  };
  document.addEventListener("copy", writePlainText, { once: true });
  getSelection().selectAllChildren(element);
  return document.execCommand("copy");
}

function formatCurlCommand(info, options) {
  const names = listRequestedNames(info, options);
  const query = { ...options };
  const areDefaultNames = names.includes("x") && names.every((name) => ROLES.includes(name));
  if (!areDefaultNames) query.fields ??= [...names, "index"].join();
  const savesFile = estimateValueCount(info, options, names) > MAX_PRINTED_VALUES;
  if (savesFile) query.format = "npz";
  const url = ROOT_URL + buildDatasetPath(info.name, "/batch", query).replaceAll("'", "%27");
  const header = hasToken() ? '-H "Authorization: Bearer $BATCHWELL_TOKEN" ' : "";
  return `curl ${header}'${url}'${savesFile ? " -o batch.npz" : ""}`;
}

function estimateValueCount(info, options, names) {
  const countRowValues = (field) => {
    const imageSize = options.image_size ?? (field.encoded ? DEFAULT_IMAGE_SIZE : "");
    const [height, width = height] = imageSize.match(/\d+/g) ?? [];
    if (!isPixelField(field) || height === undefined) return countElements(field.shape);
    return countElements([height, width, ...field.shape.slice(2)]);
  };
  const rowCount = Math.min(parseBatchSize(options), countRows(info.splits));
  return rowCount * computeSum(names.map((name) => countRowValues(getField(info, name))));
}

function formatPythonProgram(info, allOptions) {
  const { split = "train", step = "0", fields, ...options } = allOptions;
  // Without a seed, the Python client draws a random one.
  const keywordArguments = Object.entries({ seed: "0", ...options }).map(
    ([name, text]) => `${name}=${formatPythonValue(info, name, text)}`,
  );
  const names = listRequestedNames(info, allOptions);
  let target = "x, y";
  if (names.join() === "x") {
    keywordArguments.push('fields=("x",)');
    target = "(x,)";
  } else if (names.join() !== "x,y" || info.roles.weight) {
    const entries = names.map((name) => `${quoteString(name)}: ${quoteString(name)}`);
    keywordArguments.push(`fields={${entries.join(", ")}}`);
    target = "batch";
  }
  const tokenComment = hasToken() ? "  # Reads BATCHWELL_TOKEN" : "";
  return [
    "import batchwell, itertools",
    `client = batchwell.Client(${quoteString(ROOT_URL.slice(0, -1))})${tokenComment}`,
    formatCall("batches = client.batches", [info.name, split].map(quoteString), keywordArguments),
    `${target} = next(itertools.islice(batches, ${Number(step.replaceAll("_", ""))}, None))`,
  ].join("\n");
}

const quoteString = (text) => JSON.stringify(text); // A JSON string is also a Python string.

/** The client also accepts the URL's spelling of any option, as a string. */
function formatPythonValue(info, name, text) {
  if (name === "fingerprint") return quoteString(text);
  if (name === "classes") {
    const resolveClass = (word) =>
      /^\d+$/.test(word) ? (info.classes?.[Number(word)] ?? word) : word;
    const classNames = text.split(",").map((word) => resolveClass(word.trim()));
    return `[${classNames.map(quoteString).join(", ")}]`;
  }
  if (TUPLE_OPTIONS.includes(name) && text.includes(",")) {
    const items = text.replace(/[()[\]\s]/g, "").split(",");
    return `(${items.map(formatPythonScalar).join(", ")})`;
  }
  return PYTHON_CONSTANTS.get(text) ?? formatPythonScalar(text);
}

function formatPythonScalar(text) {
  if (/^\d+$/.test(text)) return String(BigInt(text));
  return /^\d*\.\d+$/.test(text) ? text : quoteString(text);
}

function formatCall(callee, positionalArguments, keywordArguments) {
  const lines = [`${callee}(${positionalArguments.join(", ")}`];
  for (const argument of keywordArguments) {
    const line = lines.pop();
    if (line.length + argument.length < MAX_LINE_LENGTH) lines.push(`${line}, ${argument}`);
    else lines.push(`${line},`, `    ${argument}`);
  }
  return `${lines.join("\n")})`;
}
