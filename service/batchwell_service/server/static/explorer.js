// The explorer's entry point: it renders whatever the page's URL specifies.

import { buildDatasetPath, fetchJson } from "./api.js";
import { clearDatasetView, renderDatasetView } from "./dataset_view.js";
import { getElement, setChildren } from "./dom.js";
import { loadVersions, markCurrentDataset, renderDatasetList, renderHeading } from "./header.js";
import { initializeForm } from "./options_form.js";
import { buildPageUrl, buildViewUrl, convertBatchUrl, readPageState } from "./page_state.js";
import { hasPixels, isReady } from "./schema.js";
import { initializeCopyButtons } from "./snippets.js";

const POLL_INTERVAL_MS = 1000;

let datasets = [];
let currentInfo; // Of the version on screen.
let renderedVersionsKey;
let abortController = new AbortController();
let pollTimer;

const getInfoKey = (info) => `${info?.name} ${info?.fingerprint} ${info?.detail}`;

/** Fetch the dataset list, and poll while a download runs or the server is unreachable. */
async function refreshDatasets() {
  const errorBanner = getElement("connection-error");
  let errorMessage = "";
  try {
    const previousKey = datasets.map(getInfoKey).join();
    const previousEntryKey = getInfoKey(findListEntry());
    datasets = await fetchJson("v1/datasets");
    if (datasets.map(getInfoKey).join() !== previousKey) renderDatasetList(datasets);
    markCurrentDataset(currentInfo?.name);
    const hasReconnected = !errorBanner.hidden;
    const hasChanged = getInfoKey(findListEntry()) !== previousEntryKey;
    if (hasReconnected || hasChanged || currentInfo === undefined) renderPage();
  } catch (error) {
    errorMessage = error.message;
  }
  setChildren(errorBanner, errorMessage).hidden = !errorMessage;
  clearTimeout(pollTimer);
  if (errorMessage || datasets.some((info) => info.status === "preparing")) {
    pollTimer = setTimeout(refreshDatasets, POLL_INTERVAL_MS);
  }
}

/** Return the newest info of the dataset in the URL or, without one, of a default dataset. */
function findListEntry() {
  const { dataset: name } = readPageState();
  if (name) {
    const entry = datasets.find((info) => info.name === name);
    return entry ?? { name, detail: "This server has no such dataset." };
  }
  const readyDatasets = datasets.filter(isReady);
  const emptyEntry = { name: "No datasets", detail: "This server offers no dataset." };
  return readyDatasets.find(hasPixels) ?? readyDatasets[0] ?? datasets[0] ?? emptyEntry;
}

async function renderPage() {
  abortController.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  const entry = findListEntry();
  const { options, view } = readPageState();
  const fingerprint = options.fingerprint ?? entry.fingerprint;
  document.querySelector("main").ariaBusy = true;

  // No await for a known version: the Copy buttons rely on a synchronous update.
  const isRequestedVersion = (info) =>
    info?.name === entry.name && info.fingerprint === fingerprint;
  let info = isReady(entry) ? [entry, currentInfo].find(isRequestedVersion) : entry;
  info ??= await fetchVersionInfo(entry.name, fingerprint, signal);
  if (signal.aborted) return;
  showDataset(info);

  const tasks = [refreshVersions(entry, fingerprint, signal)];
  if (isReady(info)) {
    const completeOptions = { ...getDefaultOptions(info), ...options, fingerprint };
    history.replaceState(null, "", buildPageUrl(info.name, completeOptions, view));
    tasks.push(renderDatasetView(info, completeOptions, view, signal));
  }
  const [, isBatchLoaded] = await Promise.all(tasks);
  if (signal.aborted) return;
  document.querySelector("main").ariaBusy = false;
  if (isBatchLoaded === false) refreshDatasets(); // The dataset may have been removed.
}

function fetchVersionInfo(name, fingerprint, signal) {
  const path = buildDatasetPath(name, "", { fingerprint });
  return fetchJson(path, signal).catch((error) => ({ name, detail: error.message }));
}

function showDataset(info) {
  if (getInfoKey(info) === getInfoKey(currentInfo)) return;
  currentInfo = info;
  markCurrentDataset(info.name);
  renderHeading(info);
  clearDatasetView();
  getElement("dataset").hidden = !isReady(info);
  getElement("row-search").hidden = !isReady(info);
}

async function refreshVersions(entry, fingerprint, signal) {
  getElement("version").parentElement.hidden = !isReady(entry);
  const key = `${getInfoKey(entry)} ${fingerprint}`;
  if (!isReady(entry) || key === renderedVersionsKey) return;
  await loadVersions(entry.name, fingerprint, signal);
  if (!signal.aborted) renderedVersionsKey = key;
}

/** Tables open in their stored units, and a dataset without `train` opens on its first split. */
function getDefaultOptions(info) {
  const options = {};
  if (!("train" in info.splits)) options.split = Object.keys(info.splits)[0];
  if (!hasPixels(info)) options.normalize = "none";
  return options;
}

function navigateTo(url) {
  history.pushState(null, "", url);
  renderPage();
}

function handleLinkClick(event) {
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigateTo(link.href);
}

function handlePaste(event) {
  const url = convertBatchUrl(event.clipboardData.getData("text"));
  if (url === null) return;
  event.preventDefault();
  navigateTo(url);
}

function handleRowSearch(event) {
  event.preventDefault();
  const row = getElement("row-index").value.replace(/[#\s]/g, "");
  navigateTo(buildViewUrl({ row }));
}

initializeForm((options) =>
  navigateTo(buildPageUrl(currentInfo.name, options, readPageState().view)),
);
initializeCopyButtons();
getElement("row-search").onsubmit = handleRowSearch;
getElement("version").onchange = (event) => {
  navigateTo(buildViewUrl({}, { fingerprint: event.target.value }));
};
addEventListener("click", handleLinkClick);
addEventListener("paste", handlePaste);
addEventListener("popstate", renderPage);
addEventListener("focus", refreshDatasets);
refreshDatasets();
