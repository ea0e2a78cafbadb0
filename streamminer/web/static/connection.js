// The connection status in the app bar, and the banner that stays in view while it is lost.

import { h, setChildren } from "./dom.js";
import { formatCount, formatWallTime } from "./format.js";
import { isLagging } from "./notices.js";

export const statusElement = h("span.connection-status", { role: "status" });
export const connectionBanner = h("div.connection-banner", { role: "alert", hidden: true });
let lastUpdateSeconds = null;

export function setStatus(text, variant = "") {
  if (statusElement.textContent !== text) statusElement.textContent = text;
  statusElement.className = `connection-status ${variant}`;
}

function hideBanner() {
  connectionBanner.hidden = true;
  document.body.classList.remove("disconnected");
}

/** The service answers, but there is no overview to take the status from. */
export function clearStatus() {
  hideBanner();
  setStatus("");
}

/** Call this once a poll has updated the whole page from `overview`. */
export function showConnected(overview) {
  lastUpdateSeconds = Date.now() / 1000;
  hideBanner();
  if (!overview.ready) setStatus("Not reading", "warning");
  else if (isLagging(overview)) setStatus(`${formatCount(overview.lag, "message")} behind`, "warning");
  else if (overview.behind) setStatus("Catching up", "warning");
  else setStatus("Live", "success");
}

/** `error` is an `UnavailableError`. */
export function showDisconnected({ status, message }) {
  const title = status === 401 ? "Sign in" : status ? "Service error" : "No connection";
  const ageText = lastUpdateSeconds && ` This page was last updated ${formatWallTime(lastUpdateSeconds)}.`;
  const text = `${message}${ageText || ""}`;
  setStatus(title, "warning");
  document.body.classList.add("disconnected");
  if (connectionBanner.hidden || !connectionBanner.textContent.includes(text)) {
    setChildren(connectionBanner, h("strong", {}, title), h("span", {}, text),
      status === 401 && h("button", { onclick: () => location.reload() }, "Sign in"));
  }
  connectionBanner.hidden = false;
}
