// The list of datasets, and the current dataset's heading and version selector.

import { buildDatasetPath, fetchJson } from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { buildPageUrl } from "./page_state.js";
import { countRows, isReady } from "./schema.js";

export function renderDatasetList(datasets) {
  const readyFirst = datasets.toSorted((first, second) => isReady(second) - isReady(first));
  const links = readyFirst.map((info) => {
    const status = isReady(info) ? formatCount(countRows(info.splits), "row") : info.status;
    return createElement(
      "a",
      { href: buildPageUrl(info.name), class: info.status, "data-name": info.name },
      createElement("b", {}, info.name),
      createElement("small", {}, status),
    );
  });
  setChildren(getElement("datasets"), links);
}

export function markCurrentDataset(name) {
  for (const link of getElement("datasets").children) {
    const isCurrent = link.dataset.name === name;
    if (isCurrent && !link.ariaCurrent) link.scrollIntoView({ block: "nearest" });
    link.ariaCurrent = isCurrent ? "page" : null;
  }
}

export function renderHeading(info) {
  document.title = `${info.name} · batchwell`;
  let description = info.detail;
  if (isReady(info)) {
    const parts = [formatCount(countRows(info.splits), "row"), info.source, info.licence];
    description = parts.filter((part) => part && part !== info.name).join(" · ");
  }
  setChildren(
    getElement("heading"),
    createElement("h1", {}, info.name),
    createElement("p", { class: "muted", role: "status" }, description),
  );
}

/** List the versions of `name` and select `fingerprint`, even if that version no longer exists. */
export async function loadVersions(name, fingerprint, signal) {
  const versions = await fetchJson(buildDatasetPath(name, "/versions"), signal).catch(() => []);
  if (signal.aborted) return;
  const options = versions.map((version, index) => {
    const created = new Date(version.created).toLocaleString("en-GB");
    const parts = [
      index === 0 ? "newest" : created,
      version.fingerprint,
      formatCount(version.rows, "row"),
    ];
    return createElement("option", { value: version.fingerprint }, parts.join(" · "));
  });
  if (!versions.some((version) => version.fingerprint === fingerprint)) {
    options.push(createElement("option", { value: fingerprint, disabled: "" }, fingerprint));
  }
  const select = setChildren(getElement("version"), options);
  select.value = fingerprint;
  select.classList.toggle("outdated", select.selectedIndex > 0);
}
