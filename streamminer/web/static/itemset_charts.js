// The charts of an itemset's utility by bin and share by period.

import { renderBarChart } from "./charts.js";
import { KIND_LABELS, renderCardHeader } from "./components.js";
import { h } from "./dom.js";
import {
  capitalise, formatCompact, formatCount, formatMoney, formatNumber, formatPercent, formatTime, formatTimeRange, toSortableTime,
} from "./format.js";

const BINS_BEFORE_ONSET = 28;
const BINS_AFTER_END = 14;

const renderLegend = (...entries) =>
  h("p.legend", {}, entries.filter(Boolean).map(([variant, text]) => h(`span.${variant}`, {}, text)));

const createTickFormatters = (starts, timeUnit) => ({
  formatXTick: (index) => formatTime(starts[index], timeUnit),
  getYear: (index) => (typeof starts[index] === "string" ? starts[index].slice(0, 4) : ""),
});

/** Return the bins from the one that contains `start` to the last that is over at `end`, if any. */
function findBinRange(bins, start, end) {
  const firstIndex = bins.end.findIndex((time) => toSortableTime(time) > toSortableTime(start));
  const lastIndex = bins.end.findLastIndex((time) => toSortableTime(time) <= toSortableTime(end ?? time));
  return { firstIndex, lastIndex: Math.max(firstIndex, lastIndex) };
}

/** An alert's band is from `evidence.since` to its end. Trends have bands if no alert has one. */
function createBands(bins, alerts, mention, trends) {
  const alertBands = alerts.filter(({ evidence }) => "since" in evidence).map(({ key, kind, evidence, resolved }) => {
    const range = findBinRange(bins, evidence.since, resolved);
    const isSoldOut = evidence.cause === "sold_out";
    // A daily alert resolves some bins after its item is back.
    while (isSoldOut && range.lastIndex > range.firstIndex && bins.baskets[range.lastIndex] > evidence.usual_baskets_a_bin / 2) range.lastIndex--;
    const label = isSoldOut ? "Sold out?" : KIND_LABELS[kind];
    return { ...range, key, colour: kind === "flat" ? "warning" : kind, label };
  });
  const trendBands = trends.map(({ start, end, direction }) =>
    ({ ...findBinRange(bins, start, end), colour: direction, label: `${KIND_LABELS[direction]} trend` }));
  // A companion need not have changed itself, so the band of the alert that names it is neutral.
  const mentionBands = mention?.evidence.since === undefined
    ? []
    : [{ ...findBinRange(bins, mention.evidence.since, mention.resolved), key: mention.key, colour: "muted", label: "That alert" }];
  return [...(alertBands.length ? alertBands : trendBands), ...mentionBands].filter(({ firstIndex }) => firstIndex >= 0);
}

/** `view` is {alertKey, zoom}: the alert whose weeks to open on, and the charts' zoom state. */
export function renderUtilityChart({ history, trends, alerts, continuing = [], mentions }, overview, view) {
  const { start, end, utility, baskets } = history.bins;
  const ownAlerts = [...alerts, ...continuing];
  const bands = createBands(history.bins, ownAlerts, mentions.find(({ key }) => key === view.alertKey), trends);
  const focusedBand = bands.find(({ key }) => key === view.alertKey) ?? bands[0];
  const getBarColour = (index) => bands.findLast((band) => band.firstIndex <= index && index <= band.lastIndex)?.colour ?? "bar";
  const label = `${capitalise(overview.measure)} by ${overview.bin.noun}`;
  const legendEntries = new Map(bands.map((band) => [band.label, [band.colour, band.label]])).values();
  return h("section.card", {},
    renderCardHeader(label, history.parts.length > 1 && "From the baskets that held all of these products", renderLegend(...legendEntries)),
    renderBarChart({
      label,
      values: utility,
      colours: utility.map((_, index) => getBarColour(index)),
      bands,
      zoomState: view.zoom,
      initialRange: focusedBand && [focusedBand.firstIndex - BINS_BEFORE_ONSET, focusedBand.lastIndex + BINS_AFTER_END],
      ...createTickFormatters(start, overview.bin),
      formatYTick: formatCompact,
      describeRange: (first, last) => formatTimeRange(start[first], end[last], { ...overview.bin, year: true }),
      describeBar: (index) => [
        h("strong", {}, formatMoney(utility[index], overview.currency)),
        ` in ${formatCount(baskets[index], "basket")}`,
        ` · ${formatTimeRange(start[index], end[index], { ...overview.bin, weekday: true, year: true })}`,
      ],
    }));
}

export function renderShareChart({ history }, overview, view) {
  const { start, end, utility, total, baskets } = history.periods;
  const label = `Share by ${overview.period.noun}`;
  const shares = utility.map((value, index) => (total[index] ? value / Math.abs(total[index]) : 0));
  const isIncomplete = (index) => toSortableTime(end[index]) > toSortableTime(history.bins.end.at(-1));
  const onshelfCount = baskets.filter(Boolean).length;
  const note = `On the shelf in ${formatNumber(onshelfCount)} of ${formatCount(start.length, overview.period.noun)}`;
  return h("section.card", {},
    renderCardHeader(label, note, renderLegend(["onshelf", "On the shelf"], onshelfCount < start.length && ["absent", "Not sold"])),
    renderBarChart({
      label,
      values: shares,
      colours: shares.map((_, index) => (isIncomplete(index) ? "incomplete" : "onshelf")),
      bands: baskets.flatMap((basketCount, index) => (basketCount ? [] : [{ firstIndex: index, lastIndex: index, colour: "absent" }])),
      zoomState: view.zoom,
      ...createTickFormatters(start, overview.period),
      describeRange: (first, last) => formatTimeRange(start[first], end[last], { ...overview.period, year: true }),
      formatYTick: formatPercent,
      describeBar: (index) => [
        h("strong", {}, baskets[index] ? formatPercent(shares[index]) : "Not sold"),
        baskets[index] > 0 && ` of ${formatMoney(total[index], overview.currency)}`,
        ` · ${formatTimeRange(start[index], end[index], { ...overview.period, year: true })}`,
        isIncomplete(index) && ", so far",
      ],
    }));
}
