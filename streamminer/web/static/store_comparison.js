// The table of an itemset's change in each store of a rollup.

import { apiClient } from "./api_client.js";
import { formatStreamName, renderCardHeader, renderSparkline } from "./components.js";
import { h, setChildren } from "./dom.js";
import { capitalise, formatMoney, formatNumber, formatTimeRange } from "./format.js";
import { buildItemsetUrl, buildPageUrl } from "./router.js";
import { createSortableTable } from "./table.js";

/** `direction` is that of the itemset's change. The stores that changed most in it come first. */
export function createStoreComparisonCard(overview, items, direction) {
  const { stream, currency, bin, measure } = overview;
  const note = h("span");
  const formatAmount = (value, options) => (value === null ? "–" : formatMoney(value, currency, options));
  // A store has no item for a category of its rollup.
  const getStoreUrl = (row) => (overview.item_level ? buildPageUrl("", { stream: row.stream }) : buildItemsetUrl({ stream: row.stream, items }));
  const table = createSortableTable({
    id: "stores",
    label: "Store by store",
    columns: [
      { label: "Store", sort: "stream", order: "asc", classes: "wide", renderCell: (row) => h("strong", {}, h("a", { href: getStoreUrl(row) }, h("bdi", {}, formatStreamName(row.name)))) },
      { label: `By ${bin.noun}`, classes: "spark", renderCell: (row) => renderSparkline(row.bins) },
      { label: capitalise(measure), sort: "utility", classes: "number", renderCell: (row) => formatAmount(row.utility) },
      { label: "Expected", classes: "number.desktop-only", renderCell: (row) => formatAmount(row.expected_utility) },
      {
        label: "Change",
        sort: "change",
        order: direction === "falling" ? "asc" : "desc",
        classes: "number",
        renderCell: (row) => h(`strong.signed.${row.change < 0 ? "falling" : "rising"}`, {},
          formatAmount(row.expected_utility === null ? null : row.change, { isSigned: true })),
      },
      { label: "Baskets", sort: "baskets", classes: "number.desktop-only", renderCell: (row) => formatNumber(row.baskets) },
    ],
    defaultSort: "change",
    limit: 10,
    fetchPage: (parameters) => apiClient.fetchJson("itemset/stores", { stream, item: items, ...parameters }),
    getEmptyText: () => "No store sold it.",
    onRender: ({ start, end }) =>
      setChildren(note, start !== null && `${formatTimeRange(start, end, bin)}, against each store's earlier rate at its present traffic`),
  });
  return { ...table, node: h("section.card.store-comparison", {}, renderCardHeader("Store by store", note), table.node) };
}
