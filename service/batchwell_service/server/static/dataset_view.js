// The parts of the page that show one version of a dataset under the current options.

import { buildDatasetPath, fetchJson } from "./api.js";
import { fetchBatch, pickSelectOptions } from "./batch_requests.js";
import { renderBatchTable } from "./batch_table.js";
import { renderDatasetCards, renderSelectionCards } from "./cards.js";
import { createAlert, createElement, createTitleBar, getElement, setChildren } from "./dom.js";
import { renderImageGrid } from "./image_grid.js";
import { renderOptions, renderPosition } from "./options_form.js";
import { buildViewUrl } from "./page_state.js";
import { describeLeak, renderLeakPairs, renderRow } from "./row_view.js";
import { renderScatterPlot } from "./scatter_plot.js";
import { renderSnippets } from "./snippets.js";

let renderedSummaryPath;
let renderedViewKey;

export function clearDatasetView() {
  for (const id of ["rows", "selection-cards"]) setChildren(getElement(id));
  renderedSummaryPath = undefined;
}

/** Resolve to whether the batch loaded. The form and the snippets are updated synchronously. */
export async function renderDatasetView(info, options, view, signal) {
  renderOptions(info, options);
  renderSnippets(info, options);
  setChildren(getElement("dataset-cards"), renderDatasetCards(info));
  const [isLoaded] = await Promise.all([
    loadBatch(info, options, signal),
    loadSelectionCards(info, options, signal),
    loadDetails(info, options, view, signal),
  ]);
  return isLoaded;
}

async function loadBatch(info, options, signal) {
  let batch = null;
  let content;
  try {
    batch = await fetchBatch(info, options, signal);
    const renderers = [renderImageGrid, renderScatterPlot, renderBatchTable];
    content = renderers.map((render) => render(info, batch));
  } catch (error) {
    content = createAlert(error.message);
  }
  if (signal.aborted) return false;
  setChildren(getElement("rows"), content);
  renderPosition(batch);
  getElement("snippets").hidden = batch === null;
  return batch !== null;
}

async function loadSelectionCards(info, options, signal) {
  const selectOptions = pickSelectOptions(options);
  const summaryPath = buildDatasetPath(info.name, "/summary", selectOptions);
  if (summaryPath === renderedSummaryPath) return;
  const responses = await Promise.all([
    fetchJson(summaryPath, signal),
    fetchJson(buildDatasetPath(info.name, "/selection", selectOptions), signal),
  ]).catch(() => null); // The batch fails for the same reason, and shows it.
  if (signal.aborted) return;
  renderedSummaryPath = responses && summaryPath;
  const cards = responses && renderSelectionCards(info, options, ...responses);
  setChildren(getElement("selection-cards"), cards);
}

/** Show the row or the leak that `view` names, if any. */
async function loadDetails(info, options, view, signal) {
  const section = getElement("details");
  const viewKey = JSON.stringify(view);
  if (!view.row && !view.leak) {
    section.hidden = true;
    renderedViewKey = viewKey;
    return;
  }
  const rendering = view.row
    ? renderRow(info, options, view.row, signal)
    : renderLeakPairs(info, options, view, signal);
  const content = await rendering.catch((error) => createAlert(error.message));
  if (signal.aborted) return;
  const title = view.row ? `Row #${view.row}` : describeLeak(view.leak);
  const closeLink = createElement("a", { href: buildViewUrl({}) }, "Close");
  setChildren(section, createTitleBar(title, closeLink), content);
  section.hidden = false;
  if (viewKey !== renderedViewKey) {
    section.focus({ preventScroll: true });
    section.scrollIntoView({ block: "nearest" });
  }
  renderedViewKey = viewKey;
}
