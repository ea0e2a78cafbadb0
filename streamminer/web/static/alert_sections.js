// The overview's alerts, in one section for each group.

import { renderAlertCard } from "./alert_cards.js";
import { apiClient } from "./api_client.js";
import { createRepeatsToggle, getSearchQuery, renderNotice } from "./components.js";
import { h, patchChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import { renderNoAlertsNotice } from "./notices.js";
import { getRouteParameter, updateRouteParameters } from "./router.js";
import { createPaginator } from "./table.js";

const EXPLAINED_SECTION = { group: "explained", title: "Explained by an offer, a price or a holiday", isCollapsible: true };
const LIVE_SECTIONS = [
  { group: "stockouts", title: "May be sold out", needsAction: true },
  { group: "losses", title: "Needs attention", needsAction: true },
  { group: "gains", title: "Good news" },
  EXPLAINED_SECTION,
  { group: "silenced", title: "Silenced", isCollapsible: true },
];
const REPORT_SECTIONS = [{ group: "unexplained", title: "Alerts", needsAction: true }, EXPLAINED_SECTION];

/** A collapsible section shows its cards if the route has `${group}.open`, or a search. */
function createAlertSection({ group, title, needsAction, isCollapsible }, overview, onRender) {
  const node = h(`section.alert-section.${group}`, { hidden: true });
  const repeatsToggle = createRepeatsToggle(group, () => paginator.resetOffset(), "The same alert in other stores");
  const isExpanded = () => !isCollapsible || Boolean(getRouteParameter(`${group}.open`) || getSearchQuery());
  const toggleExpanded = () => {
    updateRouteParameters({ [`${group}.open`]: isExpanded() ? null : "yes" });
    paginator.resetOffset();
  };
  const section = { node, group, needsAction, total: 0 };
  const paginator = createPaginator({
    id: group,
    limit: !overview.tables.length ? 24 : innerWidth > 680 && group !== "gains" ? 6 : 3,
    container: node,
    async fetchPage(range) {
      const filters = { stream: overview.stream, members: Boolean(overview.rollup), q: getSearchQuery(), repeats: repeatsToggle.getParameterValue() };
      const page = await apiClient.fetchJson("alerts", { ...filters, group, sort: apiClient.isLive && "net", ...range });
      return { ...page, filters, isExpanded: isExpanded() };
    },
    renderPage(page, pager) {
      section.total = page.total;
      node.hidden = !page.total;
      const heading = [title, h("span.total", {}, formatNumber(page.total))];
      const toggle = h("button.disclosure", { onclick: toggleExpanded, "aria-expanded": String(page.isExpanded), "data-key": "toggle" }, heading);
      patchChildren(node,
        h("header", {}, h("h2", {}, isCollapsible ? toggle : heading), page.isExpanded && [repeatsToggle.renderButton(page), pager]),
        page.isExpanded && h("div.alerts", {}, page.rows.map((alert) => renderAlertCard(alert, overview))));
    },
  });
  const withCallback = (action) => () => action().then(onRender);
  return Object.assign(section, { refresh: withCallback(paginator.refresh), resetOffset: withCallback(paginator.resetOffset) });
}

export function createAlertSections(overview) {
  const noticeContainer = h("div.no-alerts");
  const sections = (apiClient.isLive ? LIVE_SECTIONS : REPORT_SECTIONS).map((spec) => createAlertSection(spec, overview, updateNotice));

  function updateNotice() {
    const shownSections = sections.filter((section) => section.total > 0);
    const notice = getSearchQuery()
      ? !shownSections.length && renderNotice("search", "No alert matches the search")
      : !shownSections.some((section) => section.needsAction) && renderNoAlertsNotice(overview, shownSections.map(({ group }) => group));
    patchChildren(noticeContainer, notice);
  }

  return {
    nodes: [noticeContainer, ...sections.map((section) => section.node)],
    updateNotice,
    refresh: () => Promise.all(sections.map((section) => section.refresh())),
    resetOffset: () => sections.forEach((section) => section.resetOffset()),
  };
}
