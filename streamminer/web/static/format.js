// Formatting of numbers, money and times.

const DAY_MILLISECONDS = 86400000;
const MONTH_NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const WEEKDAY_NAMES = "Sun Mon Tue Wed Thu Fri Sat".split(" ");

const numberFormatCache = new Map();

export function formatNumber(value, options = {}) {
  const key = JSON.stringify(options);
  if (!numberFormatCache.has(key)) numberFormatCache.set(key, new Intl.NumberFormat("en-US", options));
  return numberFormatCache.get(key).format(value).replace("-", "−");
}

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalise = (text) => text[0].toUpperCase() + text.slice(1);
export const formatPerBin = ({ noun }) => `${noun === "hour" ? "an" : "a"} ${noun}`;
export const formatCompact = (value) => formatNumber(value, { notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = (share) => formatNumber(share, { style: "percent", maximumSignificantDigits: 3 });
export const formatPaddedPercent = (share) =>
  formatNumber(share, { style: "percent", minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

/** An `amount` whose magnitude is at least `roundFrom` is shown without decimals. */
export function formatMoney(amount, currency, { isSigned = false, roundFrom = 100 } = {}) {
  const magnitude = Math.abs(amount);
  const decimalCount = magnitude >= roundFrom || magnitude === 0 ? 0 : magnitude < 0.005 ? 4 : 2;
  return formatNumber(amount, {
    minimumFractionDigits: decimalCount,
    maximumFractionDigits: decimalCount,
    signDisplay: isSigned ? "exceptZero" : "auto",
    ...(/^[A-Za-z]{3}$/.test(currency ?? "") && { style: "currency", currency }),
  });
}

export const formatTotal = (amount, currency) => formatMoney(amount, currency, { roundFrom: 10 });

// Times are shown in the store's local time, whatever the browser's zone, so the offset is dropped.
const parseLocalTime = (time) => Date.parse(`${time.slice(0, 19)}Z`);

function formatLocalTime(milliseconds, { weekday, year, timed, seconds }) {
  const date = new Date(milliseconds);
  const dateParts = [
    weekday && WEEKDAY_NAMES[date.getUTCDay()],
    date.getUTCDate(),
    MONTH_NAMES[date.getUTCMonth()],
    year && date.getUTCFullYear(),
  ];
  const timeOfDay = date.toISOString().slice(11, seconds ? 19 : 16);
  return dateParts.filter(Boolean).join(" ") + (timed ? `, ${timeOfDay}` : "");
}

/**
 * `time` is ISO 8601 text, an integer time or null. `options` has the flags `weekday`, `year`,
 * `timed` (show the time of day) and `seconds`; the API's `bin` and `period` have the last two.
 */
export function formatTime(time, options = {}) {
  return typeof time === "string" ? formatLocalTime(parseLocalTime(time), options) : String(time ?? "–");
}

/** Format the last day before the exclusive `end`, or `end` itself if `options.timed`. */
export function formatEndTime(end, options = {}) {
  if (typeof end !== "string") return String(end - 1);
  return formatLocalTime(parseLocalTime(end) - (options.timed ? 0 : DAY_MILLISECONDS), options);
}

/** Both ends have their year if the years differ. */
export function formatTimeRange(start, end, options = {}) {
  const isSingleValue = formatTime(start, { ...options, year: true }) === formatEndTime(end, { ...options, year: true });
  const getYear = (text) => text.match(/\d{4}/)?.[0];
  const spansYears = getYear(formatTime(start, { year: true })) !== getYear(formatEndTime(end, { timed: options.timed, year: true }));
  const endText = formatEndTime(end, { ...options, year: options.year || spansYears });
  return isSingleValue ? endText : `${formatTime(start, { ...options, year: spansYears })} – ${endText}`;
}

/** Return a number that orders times, taking their UTC offsets into account. */
export function toSortableTime(time) {
  return typeof time === "string" ? Date.parse(time.length > 19 ? time : `${time}Z`) : time;
}

/** Return the local time `seconds` after `time`, without an offset. */
export const addSeconds = (time, seconds) => new Date(parseLocalTime(time) + seconds * 1000).toISOString().slice(0, 19);

/** Format `seconds` since the epoch in the browser's zone. Unlike an age, it stays true if updates stop. */
export function formatWallTime(seconds) {
  const date = new Date(seconds * 1000);
  const year = date.getFullYear() !== new Date().getFullYear();
  return formatLocalTime(date.getTime() - date.getTimezoneOffset() * 60000, { year, timed: true, seconds: true });
}

export const getItemNames = (itemset) => itemset.items.map((item, index) => itemset.names?.[index] || item);
