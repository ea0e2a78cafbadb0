// Implements the API client's interface on the data embedded in a report.

import { getItemNames, toSortableTime } from "./format.js";

const SORT_KEY_FUNCTIONS = {
  name: (row) => getItemNames(row).join(" + ").toLowerCase(),
  slope: (row) => Math.abs(row.slope),
  start: (row) => toSortableTime(row.start),
};

/** Remove case and accents. */
const foldText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function filterAndSort(rows, { stream, q, sort, order }, getSearchText) {
  const terms = foldText(q ?? "").split(/[\s+]+/);
  const matches = rows.filter(
    (row) => (!stream || row.stream === stream) && terms.every((term) => foldText(getSearchText(row)).includes(term)),
  );
  if (!sort) return matches;
  const getKey = SORT_KEY_FUNCTIONS[sort] ?? ((row) => row[sort]);
  const sign = order === "asc" ? 1 : -1;
  return matches.sort((left, right) => sign * ((getKey(left) > getKey(right)) - (getKey(left) < getKey(right))));
}

const getItemSearchText = (row) =>
  [row, ...(row.companions ?? [])].flatMap((itemset) => [...itemset.items, ...itemset.names]).join(" ");

function slicePage(rows, { offset = 0, limit = 50 }) {
  return { total: rows.length, offset, rows: rows.slice(offset, offset + limit) };
}

const getItemsetKey = ({ stream, items }) => JSON.stringify([stream, [...items].sort()]);

export function createReportClient(report) {
  const historyByKey = new Map(report.itemsets.map((history) => [getItemsetKey(history), history]));
  for (const row of report.tables.onshelf ?? []) row.by_period = historyByKey.get(getItemsetKey(row))?.periods.utility;
  const queryFindings = (tableName, parameters) => filterAndSort(report.tables[tableName], parameters, getItemSearchText);
  let csvUrl;

  function getItemset({ stream, item }) {
    const key = getItemsetKey({ stream, items: item });
    const hasKey = (row) => getItemsetKey(row) === key;
    const { rising = [], falling = [], onshelf = [] } = report.tables;
    const matches = {
      trends: [...rising, ...falling].filter(hasKey),
      onshelf: onshelf.filter(hasKey),
      alerts: report.alerts.filter(hasKey),
    };
    const isCompanion = (companion) => hasKey({ stream, items: companion.items });
    const mentions = report.alerts.filter((alert) => alert.stream === stream && alert.companions.some(isCompanion));
    const firstMatch = Object.values(matches).flat()[0] ?? mentions[0]?.companions.find(isCompanion) ?? { items: item, names: item };
    const series = historyByKey.get(key);
    const axes = report.axes[stream];
    const history = series && {
      ...series,
      bins: { ...axes.bins, ...series.bins },
      periods: { ...axes.periods, ...series.periods },
    };
    return { ...firstMatch, stream, ...matches, mentions, history };
  }

  /** The chain's view has every stream's alerts, apart from those that a wider alert reports. */
  function queryAlerts({ group, members, ...parameters }) {
    const isChain = members && parameters.stream === report.overview.chain;
    const alerts = filterAndSort(report.alerts, { ...parameters, stream: isChain ? null : parameters.stream }, getItemSearchText)
      .filter((alert) => Boolean(alert.evidence.explained_by) === (group === "explained"));
    const hidesParts = (isChain || !parameters.stream) && parameters.repeats === "false";
    const visibleAlerts = alerts.filter((alert) => !(hidesParts && alert.part_of));
    return { ...slicePage(visibleAlerts, parameters), hidden: alerts.length - visibleAlerts.length };
  }

  function getOverview(parameters) {
    const stream = report.overview.stream ?? parameters.stream;
    const rollup = Object.hasOwn(report.rollups, stream) && report.rollups[stream];
    return { ...report.overview, ...rollup, stream, stores: !stream || stream === report.overview.chain ? report.overview.stores : 0 };
  }

  return {
    isLive: false,
    async fetchJson(path, parameters = {}) {
      const [resource, tableName] = path.split("/");
      if (resource === "overview") return getOverview(parameters);
      if (resource === "itemset") return getItemset(parameters);
      if (resource === "streams") return slicePage(filterAndSort(report.streams, parameters, (row) => row.stream), parameters);
      if (resource === "alerts") return queryAlerts(parameters);
      const rows = queryFindings(tableName, parameters);
      const visibleRows = rows.filter((row) => parameters.repeats !== "false" || !row.repeat);
      return { ...slicePage(visibleRows, parameters), hidden: rows.length - visibleRows.length, truncated: report.partial[tableName] };
    },
    // report.py has already escaped `row.csv` against formula injection.
    getCsvUrl(tableName, parameters) {
      const lines = [report.headers[tableName], ...queryFindings(tableName, parameters).map((row) => row.csv)];
      if (csvUrl) URL.revokeObjectURL(csvUrl);
      csvUrl = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
      return csvUrl;
    },
  };
}
