// The stores page, and the store table and store selector that other pages use.

import { apiClient } from "./api_client.js";
import { renderCombobox } from "./combobox.js";
import {
  formatStreamName, getSearchQuery, renderBadge, renderCardHeader, renderPageHeader, renderSearchBox, renderSparkline, renderStoreLink,
} from "./components.js";
import { h, patchChildren } from "./dom.js";
import { capitalise, formatCount, formatEndTime, formatMoney, formatNumber } from "./format.js";
import { formatSilentSince } from "./notices.js";
import { buildPageUrl } from "./router.js";
import { createSortableTable } from "./table.js";

/** A combobox that navigates to `pageName` for the selected store. The overview also offers "All stores". */
export function renderStoreSelector(overview, pageName, parameters = {}) {
  if (overview.streams < 2) return null;
  const extraOptions = [
    overview.chain && overview.chain !== overview.stream && { label: overview.chain, note: "all stores together", value: overview.chain },
    pageName === "" && overview.stream && { label: "All stores", note: overview.chain && "side by side", value: null },
  ].filter(Boolean);
  return renderCombobox({
    label: "Store",
    placeholder: overview.stream ? "Change store" : "Choose a store",
    iconName: "store",
    async fetchOptions(query) {
      const { rows } = await apiClient.fetchJson("streams", { q: query, limit: 50 });
      const storeOptions = rows.filter((row) => query || row.stream !== overview.chain).map(({ stream, name = stream, alerts }) => ({
        label: formatStreamName(name),
        note: alerts > 0 && formatCount(alerts, "alert"),
        value: stream,
      }));
      return query ? storeOptions : [...extraOptions, ...storeOptions];
    },
    onSelect: (stream) => (location.hash = buildPageUrl(pageName, { ...parameters, stream, all: !stream && overview.chain && "yes" })),
  });
}

export const createStoreColumn = (renderNote = () => null) => ({
  label: "Store",
  sort: "stream",
  order: "asc",
  classes: "wide",
  renderCell: (row) => [
    h("strong", {}, renderStoreLink(row.stream, row.name)),
    row.silent_since !== null && [" ", renderBadge("warning", "Silent")],
    row.silent_since !== null ? h("span.note", {}, `No sale since ${formatSilentSince(row.silent_since)}`) : renderNote(row),
  ],
});

/** `filters` are parameters of /api/streams. `options` override those of `createSortableTable`. */
export function createStoreTable(id, columns, filters, options) {
  const getQuery = () => (id === "stores" ? getSearchQuery() : "");
  const emptyText = filters.only === "silent" ? "No store is silent." : "No sale has been read yet.";
  return createSortableTable({
    id,
    label: "Stores",
    columns,
    defaultSort: "alerts",
    limit: 10,
    fetchPage: (parameters) => apiClient.fetchJson("streams", { q: getQuery(), ...filters, ...parameters }),
    getEmptyText: () => (getQuery() ? "No store matches the search." : emptyText),
    ...options,
  });
}

/** Rollups may differ in their bins, so their columns name none. */
function createSalesColumns({ bin, measure }, { isRollup = false } = {}) {
  const renderNote = (row) => h("span.note", {}, isRollup
    ? formatCount(row.stores, "store")
    : row.closed === null ? `No ${bin.noun} has closed yet` : `up to ${formatEndTime(row.closed, bin)}`);
  return [
    { ...createStoreColumn(renderNote), ...(isRollup && { label: "Name" }) },
    { label: isRollup ? capitalise(measure) : `${capitalise(measure)} by ${bin.noun}`, classes: "spark", renderCell: (row) => renderSparkline(row.totals) },
    {
      label: isRollup ? "Latest" : `Last ${bin.noun}`,
      sort: "utility",
      classes: "number",
      renderCell: (row) => (row.totals.length ? formatMoney(row.utility, row.currency) : "–"),
    },
    { label: "Alerts", sort: "alerts", classes: "number", renderCell: (row) => (row.alerts ? renderBadge("neutral", formatNumber(row.alerts)) : "0") },
  ];
}

/** The cards of the rollups and the stores below the rollup of `overview`. An empty one is hidden. */
export function createMemberCards(overview) {
  return [["rollups", "Regions and other rollups"], ["stores", "Stores"]].map(([only, label]) => {
    const columns = createSalesColumns(overview, { isRollup: only === "rollups" });
    const onRender = (page) => (node.hidden = !page.total);
    const table = createStoreTable(`member-${only}`, columns, { stream: overview.stream, only }, { label, limit: 5, onRender });
    const node = h("section.card", { hidden: true }, renderCardHeader(label), table.node);
    return { node, refresh: table.refresh };
  });
}

export function createStoresPage(overview, parameters) {
  const stream = overview.rollup && overview.stream;
  const only = parameters.get("only") === "silent" ? "silent" : "stores";
  const createCountColumn = (label, sort) => ({ label, sort, classes: "number.desktop-only", renderCell: (row) => formatNumber(row[sort]) });
  const table = createStoreTable("stores", [
    ...createSalesColumns(overview),
    createCountColumn("Rising", "rising"),
    createCountColumn("Falling", "falling"),
    createCountColumn("On the shelf", "onshelf"),
  ], { stream, only }, { limit: 20 });
  const filterLinks = h("p.chips");
  const renderFilterLink = (value, text) =>
    h("a.chip.filter", { href: buildPageUrl("stores", { stream, only: value === "silent" && value }), "aria-current": value === only && "true" }, text);
  const note = h("p.note", {}, "Each store is mined on its own, against its own usual trade.");
  return {
    title: "Stores",
    nodes: [
      renderPageHeader(stream ? `Stores in ${stream}` : "Stores", note, renderSearchBox("Search stores", table.resetOffset)),
      filterLinks,
      h("section.card.headerless", {}, table.node),
    ],
    onPoll() {
      patchChildren(filterLinks,
        renderFilterLink("stores", `All: ${formatNumber(overview.stores)}`),
        renderFilterLink("silent", `Silent: ${formatNumber(overview.silent.total)}`));
      return table.refresh();
    },
  };
}
