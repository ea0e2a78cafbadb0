// The lookup page: the history of any itemset, whether or not it is a finding.

import { apiClient } from "./api_client.js";
import { renderCombobox } from "./combobox.js";
import { formatStreamName, renderNotice, renderPageHeader } from "./components.js";
import { h, renderIcon, setChildren } from "./dom.js";
import { getItemNames } from "./format.js";
import { createItemsetBody } from "./itemset_page.js";
import { buildItemsetUrl, buildPageUrl } from "./router.js";
import { renderStoreSelector } from "./stores_page.js";

export function createLookupPage(overview, parameters) {
  const { stream } = overview;
  const items = [...new Set(parameters.getAll("item"))];
  const storeText = overview.streams > 1 && stream && [" at ", h("strong", {}, h("bdi", {}, formatStreamName(overview.stream_name)))];
  const note = h("p.note", {}, "See how any products have sold together", storeText, ", whether they were reported or not.");
  const header = renderPageHeader("Look up", note, renderStoreSelector(overview, "lookup", { item: items }));
  if (!stream) {
    const notice = overview.streams
      ? renderNotice("store", "Choose a store first", h("p", {}, "Each store's sales are kept apart."))
      : renderNotice("clock", "No sale has been read yet");
    return { title: "Look up", nodes: [header, notice] };
  }

  const chips = h("p.chips");
  const body = createItemsetBody(overview, items, renderItemset);
  const itemCombobox = renderCombobox({
    label: "Add a product",
    placeholder: items.length ? "Add another product" : "Type a product's name or code",
    iconName: "search",
    async fetchOptions(query) {
      const { rows } = await apiClient.fetchJson("items", { stream, q: query, limit: 30 });
      return rows.filter((row) => !items.includes(row.item)).map((row) => ({
        label: row.name,
        note: row.name !== row.item && row.item,
        value: row.item,
      }));
    },
    onSelect: (code) => (location.hash = buildPageUrl("lookup", { stream, item: [...items, code] })),
  });

  function renderItemset(itemset) {
    const names = getItemNames(itemset);
    setChildren(chips,
      itemset.items.map((code, index) => h("a.chip.selected", {
        href: buildPageUrl("lookup", { stream, item: items.filter((item) => item !== code) }),
        "aria-label": `Remove ${names[index]}`,
      }, h("bdi", {}, names[index]), renderIcon("close"))),
      h("a.itemset-link", { href: buildItemsetUrl(itemset) }, "Open its page"));
  }

  if (!items.length) {
    setChildren(body.node, renderNotice("search", "Add a product to begin", h("p", {}, "Add a second to see only the baskets that held both.")));
  }
  return {
    title: "Look up",
    nodes: [header, h("section.card.item-selector", {}, itemCombobox, chips), body.node],
    focusTarget: itemCombobox.querySelector("input"),
    refreshAlerts: items.length ? body.refresh : null,
  };
}
