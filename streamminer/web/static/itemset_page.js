// The itemset page: history charts, per-item utilities and alerts.

import { renderAlertDetails, renderAlertMention } from "./alert_cards.js";
import { RequestError, apiClient } from "./api_client.js";
import {
  renderBadge, renderBreadcrumbs, renderCardHeader, renderItemNames, renderItemsetLink, renderMeter, renderNotice, renderPageHeader,
  renderSparkline, renderStoreLink, renderTile,
} from "./components.js";
import { createRefresher, h, patchChildren, renderIcon, setChildren } from "./dom.js";
import {
  capitalise, formatCount, formatMoney, formatNumber, formatPercent, formatTimeRange, formatTotal, getItemNames,
} from "./format.js";
import { renderShareChart, renderUtilityChart } from "./itemset_charts.js";
import { renderSilentNotice } from "./notices.js";
import { buildItemsetUrl, buildPageUrl, getRouteParameter } from "./router.js";
import { createStoreComparisonCard } from "./store_comparison.js";
import { renderTable } from "./table.js";

function renderItemUtilitiesCard({ stream, history }, overview) {
  const title = "Each product's part";
  const maxUtility = Math.max(...history.parts.map((row) => Math.abs(row.utility)));
  const toItemset = (row) => ({ stream, items: [row.item], names: [row.name] });
  const columns = [
    {
      label: "Product",
      classes: "wide",
      renderCell: (row) => [
        apiClient.isLive ? renderItemsetLink(toItemset(row)) : h("span.products", {}, renderItemNames(toItemset(row))),
        renderMeter(Math.abs(row.utility) / maxUtility, row.utility < 0 ? "falling" : "onshelf"),
      ],
    },
    { label: "Together", classes: "number.primary", renderCell: (row) => formatTotal(row.utility, overview.currency) },
    { label: "All its sales", classes: "number", renderCell: (row) => formatTotal(row.alone, overview.currency) },
  ];
  const note = `${capitalise(overview.measure)} in these baskets, and in all, over ${formatCount(history.bins.start.length, overview.bin.noun)}`;
  return h("section.card", {}, renderCardHeader(title, note), renderTable(title, columns, history.parts));
}

/** The tiles describe the steepest open trend, else the latest window, else the whole history. */
function renderItemsetTiles({ history, trends, onshelf }, overview) {
  const { bin, currency } = overview;
  const onshelfSummary = onshelf[0] ?? history.shelf;
  const steepestTrend = trends.toSorted((left, right) => Math.abs(right.slope) - Math.abs(left.slope))[0];
  const sumValues = (values) => values.reduce((total, value) => total + value, 0);
  const { start, end, utility, baskets } = history.bins;
  const historyTotals = { start: start[0], end: end.at(-1), utility: sumValues(utility), baskets: sumValues(baskets) };
  const summary = steepestTrend || (apiClient.isLive && history.window?.baskets && history.window) || historyTotals;
  const timeRange = formatTimeRange(summary.start, summary.end, { ...bin, year: overview.showsYear });
  const variant = trends.length ? (summary.slope < 0 ? "falling" : "rising") : "";
  return h("dl.tiles", {},
    renderTile(capitalise(overview.measure), formatMoney(summary.utility, currency), timeRange),
    "slope" in summary &&
      renderTile("Change", formatMoney(summary.slope, currency, { isSigned: true }), `from ${bin.noun} to ${bin.noun}, on average`, variant),
    renderTile("Baskets", formatNumber(summary.baskets), timeRange),
    onshelfSummary &&
      renderTile("Share on the shelf", formatPercent(onshelfSummary.share), `over ${formatCount(onshelfSummary.periods, overview.period.noun)}`),
  );
}

/** A report embeds the histories of its top-ranked findings only. This is the view of any other. */
function renderFindingsWithoutHistory({ trends, onshelf, alerts, mentions }, overview) {
  const rows = [...trends, ...onshelf];
  if (!rows.length) {
    return renderNotice("search", alerts.length || mentions.length ? "The report has no chart of it" : "This combination is not in the report");
  }
  const columns = [
    {
      label: "Finding",
      classes: "wide",
      renderCell: (row) => [
        renderBadge(row.direction ?? "onshelf"),
        h("span.note", {}, formatTimeRange(row.start, row.end, { ...overview.bin, year: true })),
      ],
    },
    { label: "", classes: "spark", renderCell: (row) => row.bins && renderSparkline(row.bins, row.direction) },
    { label: capitalise(overview.measure), classes: "number", renderCell: (row) => formatTotal(row.utility, overview.currency) },
    { label: "Baskets", classes: "number", renderCell: (row) => formatNumber(row.baskets) },
  ];
  return h("section.card", {},
    renderCardHeader("Findings", "The report has charts for its strongest findings only."),
    renderTable("Findings", columns, rows));
}

/** The alert that the link names is shown, or else the itemset's first. Any others follow the charts. */
function renderAlertCards({ alerts, continuing = [], mentions }, overview, alertKey) {
  const ownAlerts = [...alerts, ...continuing];
  const allAlerts = [...ownAlerts, ...mentions];
  const mainAlert = allAlerts.find(({ key }) => key === alertKey) ?? ownAlerts[0];
  const renderCard = (alert) => (ownAlerts.includes(alert) ? renderAlertDetails : renderAlertMention)(alert, overview);
  return [mainAlert && renderCard(mainAlert), allAlerts.filter((alert) => alert !== mainAlert).map(renderCard)];
}

function renderUnsoldNotice({ history, items, unknown = [] }, overview) {
  const timeRange = formatTimeRange(history.bins.start[0], history.bins.end.at(-1), { ...overview.bin, year: true });
  const title = unknown.length
    ? `No product has the code ${unknown.join(" or ")}`
    : `No basket held ${items.length > 1 ? "all of these products" : "this product"}`;
  const hint = unknown.length > 0 && " The code is not in them: check it, or look the product up by its name.";
  return renderNotice("search", title, h("p", {}, `The sales that are kept cover ${timeRange}.`, hint));
}

function renderItemsetBody(itemset, overview, view) {
  const { history, why } = itemset;
  const [mainCard, otherCards] = renderAlertCards(itemset, overview, view.alertKey);
  if (!history) return [mainCard, otherCards, renderFindingsWithoutHistory(itemset, overview)];
  if (!history.bins.start.length) {
    return renderNotice("clock", `No ${overview.bin.noun} has closed yet`, h("p", {}, "Sales count here once theirs has."));
  }
  // A category's alert has no history of its own.
  if (!history.bins.baskets.some(Boolean)) return mainCard ? [mainCard, otherCards] : renderUnsoldNotice(itemset, overview);
  return [
    mainCard,
    renderItemsetTiles(itemset, overview),
    renderUtilityChart(itemset, overview, view),
    view.storeCard?.node,
    why && !mainCard && renderNotice("bell", "Why it has no open alert", h("p", {}, capitalise(why.replace(/^No alert: /, "")))),
    h("div.tables", {}, renderShareChart(itemset, overview, view), itemset.items.length > 1 && renderItemUtilitiesCard(itemset, overview)),
    otherCards,
  ];
}

/** The itemset's cards, for this page and the lookup. `onRender(itemset)` follows each change. */
export function createItemsetBody(overview, items, onRender) {
  const node = h("div.stack");
  const view = { alertKey: getRouteParameter("alert"), zoom: new Map(), storeCard: null };
  const refreshItemset = createRefresher(
    () => apiClient.fetchJson("itemset", { stream: overview.stream, item: items }),
    (itemset) => {
      if (apiClient.isLive && overview.rollup) {
        const { direction } = [...itemset.alerts, ...itemset.continuing, ...itemset.trends].find((row) => row.direction) ?? {};
        view.storeCard ??= createStoreComparisonCard(overview, items, direction);
      }
      setChildren(node, renderItemsetBody(itemset, overview, view));
      onRender(itemset);
    },
  );
  return { node, refresh: () => refreshItemset().then(() => view.storeCard?.refresh()) };
}

export function createItemsetPage(overview, parameters) {
  const items = parameters.getAll("item").filter(Boolean);
  if (!items.length || !overview.stream) throw new RequestError("The link has no item or no stream.", 400);
  const [title, note, noticeContainer] = [h("span"), h("p.note.chips"), h("div")];
  const lookupLink = apiClient.isLive &&
    h("a.button", { href: buildPageUrl("lookup", { stream: overview.stream, item: items }) }, renderIcon("search"), "Change the products");
  const body = createItemsetBody(overview, items, (itemset) => {
    const names = getItemNames(itemset);
    const kinds = new Set([...itemset.trends.map((trend) => trend.direction), ...itemset.onshelf.map(() => "onshelf")]);
    const codes = itemset.items.filter((code, index) => code !== names[index]);
    page.title = names.join(" + ");
    setChildren(title, renderItemNames(itemset));
    setChildren(note,
      [...kinds].map((kind) => renderBadge(kind)),
      overview.stream !== "all" && renderStoreLink(overview.stream, overview.stream_name),
      codes.map((code) => h("code", {}, code)));
  });
  const page = {
    title: "Products",
    nodes: [
      !overview.item_level && renderBreadcrumbs(overview, (stream) => buildItemsetUrl({ stream, items })),
      renderPageHeader(title, note, lookupLink),
      noticeContainer,
      body.node,
    ],
    onPoll: () => patchChildren(noticeContainer, !overview.rollup && renderSilentNotice(overview)),
    refreshAlerts: body.refresh,
  };
  return page;
}
