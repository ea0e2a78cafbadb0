// Notices on what the pages cannot know yet: start-up, silent stores, lag and thin stores.

import { apiClient } from "./api_client.js";
import { renderMeter, renderNotice, renderRemark, renderStoreLink } from "./components.js";
import { h } from "./dom.js";
import { addSeconds, formatCount, formatNumber, formatTime } from "./format.js";
import { buildPageUrl } from "./router.js";

const MIN_REPORTED_LAG = 1000;

export const isLagging = ({ lag }) => lag >= MIN_REPORTED_LAG;
export const formatSilentSince = (time) => formatTime(time, { weekday: true, year: true, timed: true });
const renderFeedLink = () => h("a", { href: buildPageUrl("feed") }, "feed page");

function describeFirstResults({ bin, period, window: windowSize, alert_bins: alertBinCount, alerts, tables }) {
  const parts = [
    tables.some((name) => name !== "onshelf") && `trends after ${formatCount(windowSize, bin.noun)} of sales`,
    tables.includes("onshelf") && `shares on the shelf when the first ${period.noun} closes`,
    alerts && `all alerts after ${formatCount(alertBinCount, bin.noun)}`,
  ];
  return `The first results: ${parts.filter(Boolean).join(", ")}. Past sales count, so loading an export brings them at once.`;
}

/** Return the progress notice, or null once the first window has closed. */
function renderStartupNotice(overview) {
  if (!overview.streams && overview.behind) return renderNotice("clock", "Reading the stores…");
  if (!overview.streams) {
    return renderNotice("clock", "Waiting for the first sale",
      h("p", {}, describeFirstResults(overview)),
      h("p", {}, "The ", renderFeedLink(), " shows whether the source can be reached, and any messages that could not be read."));
  }
  const { bin, bins_closed: closedBinCount, open_baskets: openBasketCount, next_close: nextClose, window: windowSize } = overview;
  if (closedBinCount >= windowSize || overview.tables.every((kind) => kind === "onshelf")) return null;
  const formatClose = (time) => formatTime(time, { ...bin, weekday: true, timed: true });
  const firstWindowTime = typeof nextClose === "string" && bin.duration && addSeconds(nextClose, (windowSize - closedBinCount - 1) * bin.duration);
  return renderNotice("clock", `Collecting sales: ${formatNumber(closedBinCount)} of ${formatCount(windowSize, bin.noun)} so far`,
    renderMeter(closedBinCount / windowSize),
    h("p", {}, describeFirstResults(overview)),
    h("p", {}, `${formatCount(openBasketCount, "basket")} ${openBasketCount === 1 ? "is" : "are"} waiting.`,
      nextClose !== null && ` The next ${bin.noun} closes when sales pass ${formatClose(nextClose)}`,
      firstWindowTime ? `, and the first trends come at ${formatClose(firstWindowTime)}.` : nextClose !== null && "."));
}

export function renderSilentNotice({ silent, stream, rollup, stores }) {
  if (!silent?.total) return null;
  if (stream && !rollup) {
    return renderNotice("warning", `No sale since ${formatSilentSince(silent.rows[0].since)}`,
      h("p", {}, "That is unusually long for this store, so its figures may be out of date. Check its terminals and the ", renderFeedLink(), "."));
  }
  const listLink = h("a", { href: buildPageUrl("stores", { stream, only: "silent" }) }, "List them all");
  return renderNotice("warning", `${formatNumber(silent.total)} of ${formatCount(stores, "store")} ${silent.total === 1 ? "is" : "are"} silent`,
    silent.rows.map((row) => h("p", {}, renderStoreLink(row.stream, row.name), `: no sale since ${formatSilentSince(row.since)}`)),
    silent.total > silent.rows.length && h("p", {}, listLink));
}

export function renderStatusNotices(overview) {
  if (!apiClient.isLive) return null;
  return [
    renderSilentNotice(overview),
    isLagging(overview) && renderNotice("warning", `${formatCount(overview.lag, "message")} not read yet`,
      h("p", {}, "The latest sales are not in these figures. See the ", renderFeedLink(), ".")),
    renderStartupNotice(overview),
    overview.advice && renderNotice("store", "Mine the chain too", h("p", {}, overview.advice)),
  ];
}

/** Return the reasons for which the absence of an alert may not mean that all is well. */
function listCaveats(overview) {
  const { bin, learning, alert_bins: alertBinCount, stream, silent } = overview;
  const requirement = `Alerts compare a window with earlier ones, which takes ${formatCount(alertBinCount, bin.noun)} of sales`;
  const progress = stream ? `${formatNumber(overview.bins_closed)} so far` : `${formatCount(learning, "store")} with fewer`;
  return [
    learning > 0 && `${requirement}: ${progress}.`,
    silent.total > 0 && "A silent store raises no alert.",
    overview.incomplete > 0 && `The last ${bin.noun} lacks sales${stream ? "" : ` in ${formatCount(overview.incomplete, "store")}`}, and has not been examined.`,
    (isLagging(overview) || overview.behind || !overview.ready) && "The latest sales have not been read.",
    overview.thin && `There are too few baskets in a ${bin.noun} for most changes to show.`,
    overview.tables.every((name) => name === "onshelf") && "Rises and falls are not examined (trend.enabled).",
  ].filter(Boolean);
}

/** The notice in place of the alerts that need action. `otherGroups` are the groups that have alerts. */
export function renderNoAlertsNotice(overview, otherGroups) {
  if (!apiClient.isLive) {
    const reason = overview.empty_reason && renderRemark(overview.empty_reason);
    return renderNotice("bell", otherGroups.length ? "No unexplained alert was raised" : "No alert was raised", reason);
  }
  if (!overview.streams) return null;
  const caveats = listCaveats(overview);
  if (caveats.length) return renderNotice("clock", "No loss is reported, but that is not an all-clear", h("p", {}, caveats.join(" ")));
  if (otherGroups.includes("silenced")) return renderNotice("bell", "Nothing needs attention, apart from the silenced alerts");
  return renderNotice("check", "Nothing needs attention", h("p", {}, "No unexplained loss stands out from the usual ups and downs."));
}
