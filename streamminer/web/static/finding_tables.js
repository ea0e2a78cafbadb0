// The tables of rising, falling and on-shelf itemsets.

import { apiClient } from "./api_client.js";
import {
  KIND_LABELS, createRepeatsToggle, getSearchQuery, renderCardHeader, renderItemsetLink, renderSparkline, renderStoreLink,
} from "./components.js";
import { h, renderIcon, setChildren } from "./dom.js";
import {
  capitalise, formatCount, formatMoney, formatNumber, formatPaddedPercent, formatTime, formatTimeRange, formatTotal,
} from "./format.js";
import { createSortableTable } from "./table.js";

function createFindingColumns(kind, overview) {
  const { bin, period, currency } = overview;
  const formatTrendRange = (row) => (apiClient.isLive
    ? `since ${formatTime(row.start, bin)}`
    : formatTimeRange(row.start, row.end, { ...bin, year: overview.showsYear }));
  const createItemsColumn = (formatNote) => ({
    label: "Products",
    sort: "name",
    order: "asc",
    classes: "wide",
    renderCell: (row) => {
      const notes = [!overview.stream && renderStoreLink(row.stream), formatNote?.(row)].filter(Boolean);
      return [renderItemsetLink(row), h("span.note", {}, notes.map((note, index) => [index > 0 && " · ", note]))];
    },
  });
  const createNumberColumn = (label, sort, className, renderCell) => ({ label, sort, renderCell, classes: `number.${className}` });
  const createSparklineColumn = (timeUnit, field) => ({
    label: `By ${timeUnit.noun}`,
    classes: "spark",
    renderCell: (row) => row[field] && renderSparkline(row[field], kind),
  });
  const sharedColumns = [
    createNumberColumn(capitalise(overview.measure), "utility", "desktop-only", (row) => formatTotal(row.utility, currency)),
    createNumberColumn("Baskets", "baskets", "desktop-only", (row) => formatNumber(row.baskets)),
  ];
  if (kind !== "onshelf") {
    return [
      createItemsColumn(formatTrendRange),
      createSparklineColumn(bin, "bins"),
      createNumberColumn("Change", "slope", "primary", (row) => formatMoney(row.slope, currency, { isSigned: true })),
      ...sharedColumns,
    ];
  }
  return [
    createItemsColumn(),
    createSparklineColumn(period, "by_period"),
    createNumberColumn("Share", "share", "primary", (row) => formatPaddedPercent(row.share)),
    ...sharedColumns,
    createNumberColumn("On the shelf", "periods", "desktop-only", (row) => formatCount(row.periods, period.noun)),
  ];
}

function getTableDescription(kind, { measure, bin, period }) {
  if (kind === "onshelf") return `Share of all ${measure} in the ${period.noun}s that they were sold`;
  return `${capitalise(measure)} ${kind === "rising" ? "gained" : "lost"} from ${bin.noun} to ${bin.noun}, on average`;
}

function getEmptyTableText(kind, overview) {
  if (getSearchQuery()) return "No product here matches the search.";
  if (kind === "onshelf") {
    const suffix = apiClient.isLive ? ` Shares are measured as each ${overview.period.noun} closes.` : "";
    return `Nothing has a share large enough to report.${suffix}`;
  }
  return overview.bins_closed < overview.window
    ? `A trend takes ${formatCount(overview.window, overview.bin.noun)} of sales.`
    : `Nothing ${apiClient.isLive ? "is" : "was"} ${kind} enough to report.`;
}

export function createFindingsCard(kind, overview) {
  const totalElement = h("span.total");
  const footnoteContainer = h("div");
  const getFilters = () => ({ stream: overview.stream, q: getSearchQuery() });
  const repeatsToggle = createRepeatsToggle(kind, () => table.resetOffset(), "Rows that repeat a product of a stronger one");
  const table = createSortableTable({
    id: kind,
    label: KIND_LABELS[kind],
    columns: createFindingColumns(kind, overview),
    defaultSort: kind === "onshelf" ? "share" : "slope",
    limit: apiClient.isLive ? 8 : 15,
    async fetchPage(pageParameters) {
      const parameters = { ...getFilters(), ...pageParameters, repeats: repeatsToggle.getParameterValue() };
      // `parameters` is part of the result, so that the footer is rendered again when only they change.
      return { ...(await apiClient.fetchJson(`findings/${kind}`, parameters)), parameters };
    },
    renderFooter: repeatsToggle.renderButton,
    getEmptyText: () => getEmptyTableText(kind, overview),
    onRender(page) {
      setChildren(totalElement, formatNumber(page.total + page.hidden));
      downloadButton.hidden = !page.total;
      const footnote = apiClient.isLive
        ? overview.stream ? "These are the strongest only." : "These are each store's strongest. Choose a store to see and search all of its own."
        : `The report holds the strongest only, of ${formatNumber(page.truncated)}. Mine to a CSV file for all of them.`;
      const scope = overview.stream ? "" : ` in ${formatCount(page.raised, "store")}`;
      const raisedNote = `Weaker findings are missing: the threshold was raised${scope} to stay within limits.work and limits.findings.`;
      setChildren(footnoteContainer, [page.truncated && footnote, page.raised > 0 && raisedNote].map((text) => text ? h("p.note.footnote", {}, text) : null));
    },
  });
  const downloadCsv = () => {
    const href = apiClient.getCsvUrl(kind, { ...getFilters(), ...table.getSortState() });
    h("a", { href, download: `${kind}.csv` }).click();
  };
  const downloadButton = h("button", { onclick: downloadCsv, hidden: true, "aria-label": `${KIND_LABELS[kind]} as CSV` },
    renderIcon("download"), "CSV");
  const header = renderCardHeader([renderIcon(kind), KIND_LABELS[kind], totalElement], getTableDescription(kind, overview), downloadButton);
  return { ...table, node: h(`section.card.findings.${kind}`, {}, header, table.node, footnoteContainer) };
}
