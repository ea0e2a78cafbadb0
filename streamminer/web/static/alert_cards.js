// Alert cards.

import { apiClient } from "./api_client.js";
import { renderBadge, renderItemNames, renderItemsetLink, renderSparkline, renderStoreLink } from "./components.js";
import { h } from "./dom.js";
import {
  capitalise, formatCount, formatEndTime, formatMoney, formatNumber, formatPerBin, formatPercent, formatTime, getItemNames,
} from "./format.js";
import { buildItemsetUrl } from "./router.js";
import { renderSilenceButton } from "./silences.js";

const CAUSE_LABELS = {
  sold_out: "Sold out?",
  margin: "Margin",
  together: "Bought together",
  earner: "Bought together",
  loss_leader: "Loss leader",
  seasonal: "Seasonal",
};
const EXPLANATION_LABELS = { promotion: "Offer", promotion_end: "Offer ended", price: "Price change", holiday: "Holiday" };
const OUTCOME_LABELS = { subsided: "dropped back", left: "left the best earners", ended: "the promotion ended" };
const EARLIER_CHANGE_PATTERN = / This follows a (rise|fall) that began [^.]*\./;

const isSameDayAlert = (alert) => "last_sale" in alert.evidence;

function removePrefix(text, prefixes) {
  const prefix = prefixes.find((candidate) => text.toLowerCase().startsWith(candidate.toLowerCase()));
  return text.slice(prefix?.length ?? 0);
}

/** Return the alert's `text` without its store prefix, as the page shows the store separately. */
const getAlertText = ({ text, stream }) => removePrefix(text, [`${stream}: `, `Store ${stream}: `]);

/** Return the alert's `text` without its item names too, for a card that has them as its title. */
function getAlertPredicate(alert) {
  const names = getItemNames(alert).map((name) => name.trim().replace(/\s+/g, " "));
  const subject = names.map((name) => (/^\d+$/.test(name) ? `item ${name}` : name)).join(" + ");
  return capitalise(removePrefix(getAlertText(alert), [`${subject} `]));
}

/** Format the time of a closing as its bin, and that of a same-day check with its time of day. */
function formatAlertTime(alert, time, overview) {
  const options = { ...overview.bin, year: overview.showsYear };
  return isSameDayAlert(alert) ? formatTime(time, { ...options, timed: true }) : formatEndTime(time, options);
}

function renderEvidence(alert, overview) {
  const { evidence } = alert;
  const formatAmount = (value) => formatMoney(value, overview.currency);
  const perBin = formatPerBin(overview.bin);
  const timeOptions = { ...overview.bin, weekday: true, year: overview.showsYear };
  // Each formatter returns [label, value, note?].
  const formatters = {
    since: (time) => ["Since", formatTime(time, { ...timeOptions, timed: timeOptions.timed || isSameDayAlert(alert) })],
    utility_a_bin: (value) => [
      `${capitalise(overview.measure)} ${perBin}`,
      formatAmount(value),
      `usually ${formatAmount(evidence.usual_utility_a_bin)}`,
    ],
    baskets_a_bin: (value) => [
      `Baskets ${perBin}`,
      formatNumber(Math.round(value)),
      `usually ${formatNumber(Math.round(evidence.usual_baskets_a_bin))}`,
    ],
    expected_baskets: (value) => ["Baskets expected", formatNumber(Math.round(value)), `of ${formatNumber(evidence.store_baskets)} in the store`],
    unit_price: (price) => ["Price", formatAmount(price), `usually ${formatAmount(evidence.usual_unit_price)}`],
    traffic_ratio: (ratio) => ["Traffic", formatPercent(ratio), "of the usual"],
    lift: (lift) => ["Bought together", `${formatNumber(lift)} times`, "as often as by chance"],
    loss: (value) => ["Lost on the leader", formatAmount(value)],
    gain: (value) => ["Gained on what it draws in", formatAmount(value)],
    z: (z) => [
      "Beyond chance",
      `z = ${formatNumber(z)}`,
      evidence.z_needed && `${formatNumber(evidence.z_needed)} needed${evidence.examined ? `, with ${formatNumber(evidence.examined)} examined` : ""}`,
    ],
  };
  const presentKeys = Object.keys(formatters).filter((key) => (evidence[key] ?? null) !== null);
  return presentKeys.length > 0 && h("dl.evidence", {}, presentKeys.map((key) => {
    const [label, value, note] = formatters[key](evidence[key]);
    return h("div", {}, h("dt", {}, label), h("dd", {}, h("strong", {}, value)), note && h("dd.note", {}, note));
  }));
}

function renderAlertBadges({ kind, evidence, continuing, part_of: widerAlerts }) {
  const isSoldOut = evidence.cause === "sold_out";
  const labels = [
    !isSoldOut && CAUSE_LABELS[evidence.cause],
    evidence.explained_by && (evidence.occasion || EXPLANATION_LABELS[evidence.explained_by]),
    continuing && "Still low",
  ];
  return [
    renderBadge(kind, isSoldOut ? CAUSE_LABELS.sold_out : undefined),
    evidence.urgent && renderBadge("warning", "Urgent: on offer"),
    labels.map((label) => label && renderBadge("neutral", label)),
    widerAlerts && renderBadge("neutral", `Also in ${widerAlerts[0].stream}`),
  ];
}

function describeRecentSales({ progress, evidence, items }, { bin, currency, measure }) {
  const formatAmount = (value) => formatMoney(value, currency);
  const interval = progress.recent_bins > 1 ? formatCount(progress.recent_bins, bin.noun) : bin.noun;
  const usualText = `${formatAmount(progress.usual_utility_a_bin)} ${formatPerBin(bin)}`;
  if (!progress.baskets_a_bin) {
    const subject = items.length > 1 ? "No basket had them together" : "No sales";
    return `${subject} in the last ${interval}. The usual is ${usualText} in ${measure}.`;
  }
  const formatBaskets = (mean) => formatNumber(mean, { maximumFractionDigits: mean < 10 ? 1 : 0 });
  const detail = evidence.cause === "margin" && progress.usual_baskets_a_bin
    ? `Per basket: ${formatAmount(progress.utility_a_bin / progress.baskets_a_bin)} instead of ${formatAmount(progress.usual_utility_a_bin / progress.usual_baskets_a_bin)}`
    : `Baskets: ${formatBaskets(progress.baskets_a_bin)} ${formatPerBin(bin)} instead of ${formatBaskets(progress.usual_baskets_a_bin)}`;
  return `${formatAmount(progress.utility_a_bin)} ${formatPerBin(bin)} in the last ${interval}, usually ${formatAmount(progress.usual_utility_a_bin)}. ${detail}.`;
}

/** The money so far and the present level, from the alert's `progress`. */
function renderProgress(alert, overview, remark) {
  const { progress, evidence } = alert;
  const sinceText = formatTime(evidence.since, { ...overview.bin, weekday: true });
  const formatClock = (time) => formatTime(time, { weekday: true, timed: true });
  const description = isSameDayAlert(alert)
    ? `No sale from ${formatClock(evidence.last_sale)} to ${formatClock(progress.end)}, where ${formatCount(Math.round(progress.expected_baskets), "basket")} were expected.`
    : describeRecentSales(alert, overview);
  const isLoss = progress.net_utility < 0;
  return [
    h(`p.net-utility.${isLoss ? "falling" : "rising"}`, {},
      h("strong", {}, formatMoney(Math.abs(progress.net_utility), overview.currency)),
      ` ${overview.measure} ${isLoss ? "lost" : "gained"} since ${sinceText}`),
    h("p.alert-text", {}, description, remark),
  ];
}

/** When it was raised and, in a report, how it ended. */
function renderAlertFooter(alert, overview) {
  const { raised, resolved, outcome } = alert;
  const endText = outcome
    ? `Ended ${formatAlertTime(alert, resolved, overview)}: ${OUTCOME_LABELS[outcome] ?? outcome.replace("_", " ")}`
    : !apiClient.isLive && "Still open when the sales end";
  return h("footer", {},
    h("span.note", {}, [`Raised ${formatAlertTime(alert, raised, overview)}`, endText].filter(Boolean).join(" · ")),
    apiClient.isLive && renderSilenceButton(alert, overview));
}

export function renderAlertCard(alert, pageOverview) {
  // A rollup's bins may be longer than those of the page, and a store may have another currency.
  const overview = { ...pageOverview, ...alert.units };
  const locationParts = [
    alert.stream !== overview.stream && renderStoreLink(alert.stream, alert.stream_name),
    alert.where ? alert.progress && alert.where.text : alert.elsewhere > 0 && `and ${formatNumber(alert.elsewhere)} more`,
  ].filter(Boolean);
  const storeNote = locationParts.length > 0 && h("p.note", {}, locationParts.map((part, index) => [index > 0 && " ", part]));
  const series = alert.progress?.bins ?? alert.bins;
  return h(`article.card.alert.${alert.kind}`, {},
    h("div.alert-header", {}, renderAlertBadges(alert)),
    h("div.alert-title", {},
      h("div", {}, h("h3", {}, renderItemsetLink(alert)), storeNote),
      series && renderSparkline(series, alert.kind)),
    alert.progress ? renderProgress(alert, overview, EARLIER_CHANGE_PATTERN.exec(alert.text)?.[0]) : h("p.alert-text", {}, getAlertPredicate(alert)),
    renderAlertFooter(alert, overview));
}

/** The card on a companion's page. It has no figures, as those are of another itemset. */
export function renderAlertMention(alert, overview) {
  return h("article.card.alert.neutral", {},
    h("h3", {}, "Named in the alert on ", renderItemsetLink(alert)),
    h("p.note", {}, getAlertText(alert)),
    renderAlertFooter(alert, overview));
}

/** The card on the itemset page, which adds the alert's `text`, `companions` and `evidence`. */
export function renderAlertDetails(alert, overview) {
  const companionLinks = alert.companions.map((companion) =>
    h("a.chip", { href: buildItemsetUrl({ ...companion, stream: alert.stream, key: alert.key }) }, renderItemNames(companion)));
  return h(`article.card.alert.${alert.kind}`, {},
    h("div.alert-header", {}, h("h2", {}, "Why it raised an alert"), renderAlertBadges(alert)),
    alert.progress && renderProgress(alert, overview),
    h("p", {}, alert.progress && h("span.note", {}, "When it was raised: "), getAlertText(alert)),
    companionLinks.length > 0 && h("p.chips", {}, h("span.note", {}, "In the same story"), companionLinks),
    renderEvidence(alert, overview),
    renderAlertFooter(alert, overview));
}
