// Creating elements. Strings only become text nodes, so users' text cannot become markup.

import { formatInteger } from "./format.js";

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, attributes, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return initializeElement(element, attributes, children);
}

/** An attribute named `on...` is a listener, `--name` is a CSS variable, and null is skipped. */
function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

/** Replace the children of `element`. Arrays are flattened; null and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => (child ?? false) !== false));
  return element;
}

export const createAlert = (text) => createElement("p", { class: "error", role: "alert" }, text);

export const createNote = (text) => createElement("p", { class: "note" }, text);

export const createMutedText = (text) => createElement("span", { class: "muted" }, text);

export const createColorDot = (color) => createElement("i", { class: "dot", "--color": color });

export function createTitleBar(title, ...extras) {
  return createElement("div", { class: "title-bar" }, createElement("h2", {}, title), extras);
}

export function createTruncationNote(shownCount, totalCount, noun) {
  if (totalCount <= shownCount) return null;
  const counts = `${formatInteger(shownCount)} of ${formatInteger(totalCount)}`;
  return createNote(`The first ${counts} ${noun}.`);
}

/** A table that also scrolls by keyboard. The first `textColumnCount` columns are left-aligned. */
export function createTable(label, columnNames, rows, textColumnCount = 1) {
  const createRow = (tag, contents) => {
    const cells = contents.map((content, column) => {
      if (content instanceof HTMLTableCellElement) return content;
      const cell = createElement(tag, { class: column < textColumnCount ? "text" : null }, content);
      cell.title = cell.textContent; // The column may truncate it.
      return cell;
    });
    return createElement("tr", {}, cells);
  };
  const head = createElement("thead", {}, createRow("th", columnNames));
  const body = createElement("tbody", {}, ...rows.map((row) => createRow("td", row)));
  const table = createElement("table", { class: "numbers" }, head, body);
  const attributes = { class: "scroll", tabindex: 0, role: "region", "aria-label": label };
  return createElement("div", attributes, table);
}
