// The overview page: notices, open alerts, a rollup's stores, then the rising, falling and on-shelf tables.

import { createAlertSections } from "./alert_sections.js";
import { apiClient } from "./api_client.js";
import { formatStreamName, renderBreadcrumbs, renderNotice, renderPageHeader, renderRemark, renderSearchBox } from "./components.js";
import { h, patchChildren } from "./dom.js";
import { createFindingsCard } from "./finding_tables.js";
import { capitalise, formatCount, formatEndTime, formatTime } from "./format.js";
import { renderStatusNotices } from "./notices.js";
import { buildPageUrl } from "./router.js";
import { createMemberCards, renderStoreSelector } from "./stores_page.js";

function getOverviewTitle({ stream, stream_name: name = stream, streams, chain, title }) {
  if (stream && stream === chain) return capitalise(stream);
  if (streams > 1 || (stream && stream !== "all" && apiClient.isLive)) return stream ? formatStreamName(name) : "All stores";
  return title ?? "Overview";
}

function getOverviewSubtitle(overview) {
  const currencyText = overview.currency ? ` in ${overview.currency}` : "";
  return [
    (!overview.stream || overview.rollup) && overview.stores > 0 && `${formatCount(overview.stores, "store")}${overview.rollup ? " together" : ""}`,
    overview.streams > 0 && `${capitalise(overview.measure)}${currencyText} by ${overview.bin.noun}`,
    overview.closed !== null && (apiClient.isLive
      ? `up to ${formatEndTime(overview.closed, { ...overview.bin, weekday: true, year: true })}`
      : `${formatTime(overview.opened, { year: true })} – ${formatEndTime(overview.closed, { year: true })}`),
  ].filter(Boolean).join(" · ");
}

/** A report's notes, and the reason that it is empty unless its alert section gives that. */
function renderReportNotes({ notes = [], empty_reason: emptyReason, alerts }) {
  return [
    emptyReason && !alerts && renderNotice("search", "Nothing was found", renderRemark(emptyReason)),
    notes.length > 0 && h("div.report-notes", {}, notes.map((text) => renderRemark(text, "note"))),
  ];
}

export function createOverviewPage(overview) {
  const title = getOverviewTitle(overview);
  const subtitle = h("p.note");
  const noticeContainer = h("div.stack");
  const alertSections = overview.alerts ? createAlertSections(overview) : null;
  const findingsCards = overview.tables.map((kind) => createFindingsCard(kind, overview));
  const memberCards = apiClient.isLive && overview.rollup ? createMemberCards(overview) : [];
  const searchBox = renderSearchBox("Search products", () => [alertSections, ...findingsCards].forEach((section) => section?.resetOffset()));
  const tables = h("div.tables", {}, findingsCards.map((card) => card.node));
  return {
    title,
    nodes: [
      renderBreadcrumbs(overview, (stream) => buildPageUrl("", { stream })),
      renderPageHeader(title, subtitle, renderStoreSelector(overview, ""), searchBox),
      renderReportNotes(overview),
      noticeContainer,
      (overview.streams > 0 || !apiClient.isLive) && alertSections?.nodes,
      h("div.tables", {}, memberCards.map((card) => card.node)),
      tables,
    ],
    onPoll() {
      patchChildren(subtitle, getOverviewSubtitle(overview));
      patchChildren(noticeContainer, renderStatusNotices(overview));
      alertSections?.updateNotice();
      tables.hidden = searchBox.hidden = !overview.streams;
      return Promise.all(memberCards.map((card) => card.refresh()));
    },
    refresh: () => Promise.all(findingsCards.map((card) => card.refresh())),
    refreshAlerts: alertSections?.refresh,
  };
}
