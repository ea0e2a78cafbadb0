// Components that several pages share. `variant` is a CSS class that sets the accent colour.

import { createSvgElement, debounce, h, renderIcon } from "./dom.js";
import { formatNumber, getItemNames } from "./format.js";
import { buildItemsetUrl, buildPageUrl, getRouteParameter, updateRouteParameters } from "./router.js";

export const KIND_LABELS = { rising: "Rising", falling: "Falling", onshelf: "On the shelf", flat: "Promotion with no effect" };
const MAX_SPARKLINE_BARS = 28;

export const renderBadge = (variant, text = KIND_LABELS[variant]) =>
  h(`span.badge.${variant}`, {}, variant in KIND_LABELS && renderIcon(variant), text);

/** Each name is in a <bdi>, so that a right-to-left name cannot reorder the others. */
export const renderItemNames = (itemset) =>
  getItemNames(itemset).map((name, index) => [index > 0 && h("span.plus", {}, " + "), h("bdi", {}, name)]);

export const renderItemsetLink = (itemset) =>
  h("a.products", { href: buildItemsetUrl(itemset) }, renderItemNames(itemset));

export const formatStreamName = (name) => (/^\d+$/.test(name) ? `Store ${name}` : name);

export const renderStoreLink = (stream, name = stream) =>
  h("a", { href: buildPageUrl("", { stream }) }, h("bdi", {}, formatStreamName(name)));

/** Links to the rollups above the page's stream. `buildUrl(stream)` gives their addresses. */
export const renderBreadcrumbs = ({ parents = [] }, buildUrl) => parents.length > 0 &&
  h("p.breadcrumbs", {}, parents.map((stream) => h("a", { href: buildUrl(stream) }, h("bdi", {}, stream))));

/** Bars on a zero baseline. A `series` longer than `MAX_SPARKLINE_BARS` is downsampled by averaging. */
export function renderSparkline(series, variant = "") {
  const barCount = Math.min(series.length, MAX_SPARKLINE_BARS);
  const values = Array.from({ length: barCount }, (_, index) => {
    const [start, end] = [index, index + 1].map((edge) => Math.floor((edge * series.length) / barCount));
    return series.slice(start, end).reduce((sum, value) => sum + value, 0) / (end - start);
  });
  const maximum = Math.max(0, ...values);
  const scale = 30 / (maximum - Math.min(0, ...values) || 1);
  const baselineY = maximum || values.some(Boolean) ? maximum * scale : 30;
  const slotWidth = 100 / Math.max(barCount, 7);
  const bars = values.map((value, index) =>
    createSvgElement("rect", {
      class: value < 0 ? "loss" : value ? null : "zero",
      x: (index + 0.12) * slotWidth,
      y: value > 0 ? baselineY - value * scale : baselineY,
      width: slotWidth * 0.76,
      height: Math.abs(value) * scale + 1.5,
    }),
  );
  const attributes = { viewBox: "0 0 100 32", preserveAspectRatio: "none", role: "img" };
  const label = values.map((value) => formatNumber(Math.round(value * 100) / 100)).join("; ");
  return createSvgElement("svg", { ...attributes, class: `sparkline ${variant}`, "aria-label": label }, bars);
}

export const renderTile = (label, value, note, variant = "") =>
  h(`div.card.tile.${variant}`, {}, h("dt", {}, label), h("dd.tile-value", {}, value), h("dd.note", {}, note));

/** A paragraph of one of the command's remarks, in which backticks enclose code. */
export const renderRemark = (text, variant = "") =>
  h(`p.${variant}`, {}, text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part)));

export const renderNotice = (iconName, title, ...children) =>
  h(`div.card.notice.${iconName === "warning" ? iconName : ""}`, {}, renderIcon(iconName), h("div", {}, h("h3", {}, title), children));

export const renderPageHeader = (title, note, ...controls) =>
  h("div.heading", {}, h("div", {}, h("h1", { tabindex: -1 }, title), note), h("div.controls", {}, controls));

export const renderCardHeader = (title, note, ...controls) =>
  h("header", {}, h("div", {}, h("h2", {}, title), note && h("p.note", {}, note)), controls);

export const getSearchQuery = () => getRouteParameter("q") ?? "";

/** A search box whose text is stored in the route parameter `q`. */
export function renderSearchBox(label, onChange) {
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    maxlength: 200,
    value: getRouteParameter("q"),
    oninput: debounce(() => {
      if (!input.isConnected) return;
      updateRouteParameters({ q: input.value });
      onChange();
    }),
  });
  return h("label.field", {}, renderIcon("search"), input);
}

/** The "Show similar" toggle, stored in the route parameter `${id}.all`. A search always includes repeats. */
export function createRepeatsToggle(id, onChange, title) {
  const isEnabled = () => getRouteParameter(`${id}.all`) !== null;
  const onclick = () => {
    updateRouteParameters({ [`${id}.all`]: isEnabled() ? null : "yes" });
    onChange();
  };
  return {
    getParameterValue: () => String(isEnabled() || Boolean(getSearchQuery())),
    renderButton: ({ hidden }) => !getSearchQuery() && (hidden > 0 || isEnabled()) &&
      h("button.link", { onclick, title, "data-key": "repeats" }, isEnabled() ? "Hide similar" : `Show ${formatNumber(hidden)} similar`),
  };
}

export function renderMeter(fraction, variant = "") {
  const bar = h("span");
  bar.style.width = `${Math.max(0, Math.min(1, fraction || 0)) * 100}%`;
  return h(`span.meter.${variant}`, { "aria-hidden": "true" }, bar);
}
