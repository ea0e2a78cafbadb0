// The application shell: navigation, polling and the theme.
//
// A page factory takes the response of /api/overview and the route parameters, and returns
// {title, nodes, onPoll?, refresh?, refreshAlerts?, onDisconnect?, focusTarget?}. `onPoll` runs after every
// poll, `refresh` when `overview.version` has changed, and `refreshAlerts` when `overview.alerts_version`
// has. All three run once before the page is displayed. `focusTarget` receives the focus if the
// navigation started from a control inside the page.

import { RequestError, UnavailableError, apiClient } from "./api_client.js";
import { redrawCharts } from "./charts.js";
import { renderNotice } from "./components.js";
import { connectionBanner, clearStatus, setStatus, showConnected, showDisconnected, statusElement } from "./connection.js";
import { h, renderIcon, setChildren } from "./dom.js";
import { createFeedPage } from "./feed_page.js";
import { createItemsetPage } from "./itemset_page.js";
import { createLookupPage } from "./lookup_page.js";
import { createOverviewPage } from "./overview_page.js";
import { buildPageUrl, getCurrentRoute } from "./router.js";
import { createStoresPage } from "./stores_page.js";

const POLL_INTERVAL_MILLISECONDS = 2000;
const THEME_STORAGE_KEY = "streamminer.theme";
const ROUTES = new Map([
  ["", { createPage: createOverviewPage, tabLabel: "Overview" }],
  ["itemset", { createPage: createItemsetPage }],
  ...(apiClient.isLive ? [
    ["stores", { createPage: createStoresPage, tabLabel: "Stores" }],
    ["lookup", { createPage: createLookupPage, tabLabel: "Look up" }],
    ["feed", { createPage: createFeedPage, tabLabel: "Feed" }],
  ] : []),
]);

const mainElement = h("main");
const tabBar = h("nav", { "aria-label": "Pages" });
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
let activeView = null;
let isLoading = false;
let latestLoadId = 0;
let chainStream = null;

/** The overview and the lookup open on the chain, if there is one and the route names no stream. */
async function fetchOverview({ pageName, parameters }) {
  const prefersChain = ["", "lookup"].includes(pageName) && !parameters.has("stream") && !parameters.has("all");
  const fetchStream = (stream) => apiClient.fetchJson("overview", { stream });
  let overview = await fetchStream(prefersChain ? chainStream : parameters.get("stream")).catch((error) => {
    if (error instanceof RequestError) chainStream = null;
    throw error;
  });
  chainStream = overview.chain;
  if (prefersChain && chainStream && overview.stream !== chainStream) overview = await fetchStream(chainStream);
  return { ...overview, showsYear: !apiClient.isLive };
}

/** The values that determine a page's columns and controls. If they change, the page is recreated. */
const getLayoutKey = ({ stream, streams, measure, currency, bin, period, tables, parents }) =>
  JSON.stringify([stream, Math.min(streams, 2), measure, currency, bin, period, tables, parents]);

function renderErrorNotice(error) {
  if (error instanceof UnavailableError) return renderNotice("warning", "This page could not be loaded", h("p", {}, "It will load once the service answers."));
  const homeLink = h("p", {}, h("a", { href: buildPageUrl("") }, "Go to the overview"));
  if (error.status !== 400) return renderNotice("search", error.message, homeLink);
  return renderNotice("search", "This link is incomplete", h("p", {}, "Part of it may have been lost when it was copied."), homeLink);
}

function handleUnavailable(error) {
  if (activeView) activeView.versions = {};
  activeView?.page.onDisconnect?.();
  showDisconnected(error);
}

function renderTabs(activePageName, overview) {
  const stream = overview?.streams > 1 ? overview.stream : null;
  const tabs = [...ROUTES].filter(([pageName, { tabLabel }]) => tabLabel && (pageName !== "stores" || overview?.streams > 1));
  setChildren(tabBar, tabs.map(([pageName, { tabLabel }]) =>
    h("a", {
      href: buildPageUrl(pageName, ["", "lookup"].includes(pageName) ? { stream } : {}),
      "aria-current": pageName === activePageName && "page",
    }, tabLabel)));
}

async function loadPage() {
  const loadId = ++latestLoadId;
  isLoading = true;
  const { pageName, parameters } = getCurrentRoute();
  try {
    if (!ROUTES.has(pageName)) throw new RequestError("There is no such page.");
    const overview = await fetchOverview({ pageName, parameters });
    const page = ROUTES.get(pageName).createPage(overview, parameters);
    await Promise.all([page.onPoll?.(), page.refresh?.(), page.refreshAlerts?.()]);
    if (loadId !== latestLoadId) return;
    activeView = { page, overview, versions: { ...overview } };
    if (apiClient.isLive) showConnected(overview);
    document.title = `${page.title} · streamminer`;
    renderTabs(pageName, overview);
    setChildren(mainElement, page.nodes);
  } catch (error) {
    if (loadId !== latestLoadId) return;
    activeView = null;
    renderTabs(pageName, null);
    setChildren(mainElement, renderErrorNotice(error));
    if (error instanceof RequestError && apiClient.isLive) clearStatus();
    if (!(error instanceof RequestError)) throw error;
  } finally {
    if (loadId === latestLoadId) isLoading = false;
  }
}

async function updatePage() {
  const view = activeView;
  if (!view) return loadPage();
  const overview = await fetchOverview(getCurrentRoute());
  if (activeView !== view) return;
  if (getLayoutKey(overview) !== getLayoutKey(view.overview)) return loadPage();
  Object.assign(view.overview, overview);
  await view.page.onPoll?.();
  if (overview.version !== view.versions.version) await view.page.refresh?.();
  if (overview.alerts_version !== view.versions.alerts_version) await view.page.refreshAlerts?.();
  view.versions = overview;
  showConnected(overview);
}

/** Update the page and schedule the next poll. A hidden browser tab sends no requests. */
async function pollService() {
  try {
    if (!document.hidden && !isLoading) await updatePage();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    await loadPage();
  } finally {
    setTimeout(pollService, POLL_INTERVAL_MILLISECONDS);
  }
}

async function handleHashChange() {
  activeView = null;
  document.querySelector("dialog")?.close();
  await loadPage();
  if (mainElement.contains(document.activeElement)) return activeView?.page.focusTarget?.focus();
  mainElement.querySelector("h1")?.focus({ preventScroll: true });
  scrollTo(0, history.state?.scroll ?? 0);
}

// localStorage throws in some private windows and mail viewers. The theme is then not persisted.
function loadTheme() {
  try {
    return localStorage.getItem(THEME_STORAGE_KEY);
  } catch {
    return null;
  }
}

function saveTheme(theme) {
  try {
    localStorage.setItem(THEME_STORAGE_KEY, theme);
  } catch {
    // See loadTheme.
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : darkSchemeQuery.matches;
  dataset.theme = isDark ? "light" : "dark";
  saveTheme(dataset.theme);
  redrawCharts();
}

function handleSearchShortcut(event) {
  if (event.key !== "/" || event.target.matches("input")) return;
  const input = mainElement.querySelector("input[type=search], .item-selector input");
  if (input) event.preventDefault();
  input?.focus();
}

document.documentElement.dataset.theme = loadTheme() ?? "";
document.body.append(
  h("button.skip-link", { onclick: () => mainElement.querySelector("h1")?.focus() }, "Skip to the page"),
  h("header.app-bar", {}, h("div", {},
    h("a.brand", { href: buildPageUrl("") }, renderIcon("logo"), "streamminer"),
    tabBar,
    statusElement,
    h("button.round", { onclick: toggleTheme, "aria-label": "Switch between light and dark" }, renderIcon("theme")))),
  connectionBanner,
  mainElement,
);
history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""), true);
addEventListener("hashchange", handleHashChange);
addEventListener("silenceschange", updatePage);
addEventListener("keydown", handleSearchShortcut);
addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof UnavailableError)) return;
  event.preventDefault();
  handleUnavailable(event.reason);
});
darkSchemeQuery.addEventListener("change", redrawCharts);
if (apiClient.isLive) loadPage().finally(() => setTimeout(pollService, POLL_INTERVAL_MILLISECONDS));
else loadPage().then(() => setStatus("Report"));
