// The controls that create and expire silences.

import { apiClient } from "./api_client.js";
import { formatStreamName } from "./components.js";
import { h, renderIcon } from "./dom.js";
import { getItemNames } from "./format.js";

const SILENCE_DURATIONS = { "1d": "1 day", "3d": "3 days", "1w": "1 week", "4w": "4 weeks" };

/** Send a write. On success the app polls at once; on failure `errorElement` shows the cause. */
async function sendSilenceRequest(sendRequest, errorElement) {
  try {
    await sendRequest();
  } catch (error) {
    errorElement.textContent = `That failed. ${error.message}`;
    return false;
  }
  dispatchEvent(new Event("silenceschange"));
  return true;
}

function showDialog(title, content, submitLabel, sendRequest) {
  const errorElement = h("p.error", { role: "alert" });
  const submitButton = h("button.default", { type: "submit" }, submitLabel);
  const onsubmit = async (event) => {
    event.preventDefault();
    submitButton.disabled = true;
    if (await sendSilenceRequest(() => sendRequest(new FormData(event.target)), errorElement)) dialog.close();
    submitButton.disabled = false;
  };
  const dialog = h("dialog.card", { "aria-label": title, onclose: () => dialog.remove() },
    h("form", { onsubmit }, h("h2", {}, title), content, errorElement,
      h("footer", {}, h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), submitButton)));
  document.body.append(dialog);
  dialog.showModal();
}

function showSilenceDialog(alert, overview) {
  const renderSelect = (label, name, options) =>
    h("label", {}, label, h("select", { name }, options.map(([value, text]) => h("option", { value }, text))));
  const scopes = [["stream", `Only ${formatStreamName(alert.stream_name)}`], ["all", "Everywhere"]];
  if (alert.where) scopes.reverse(); // A silence of a rollup alone would leave its stores' alerts in view.
  const content = [
    h("p.note", {}, "Nobody is notified of alerts with this cause about ", h("bdi", {}, getItemNames(alert).join(" or ")), " until the silence ends."),
    renderSelect("Duration", "duration", Object.entries(SILENCE_DURATIONS)),
    overview.streams > 1 && renderSelect("Where", "scope", scopes),
    h("label", {}, "Comment", h("input", { name: "comment", maxlength: 200, autocomplete: "off" })),
  ];
  showDialog("Silence this alert", content, "Silence", (form) => apiClient.sendJson("POST", "silences", {
    items: alert.items,
    causes: [alert.evidence.cause],
    streams: form.get("scope") === "all" ? [] : [alert.stream],
    duration: form.get("duration"),
    comment: form.get("comment"),
  }));
}

export function renderExpireButton(silenceIds, key) {
  const note = h("p.note", {}, "Every alert that it covers is sent again from now on. One that it withheld is sent if it is still open.");
  const sendRequests = () => Promise.all(silenceIds.map((id) => apiClient.sendJson("DELETE", `silences/${id}`)));
  const onclick = () => showDialog("End the silence?", note, "End it", sendRequests);
  return h("button", { onclick, "data-key": `silence ${key}` }, "End silence");
}

export function renderSilenceButton(alert, overview) {
  if (alert.silenced_by.length) return renderExpireButton(alert.silenced_by, alert.key);
  return h("button", { onclick: () => showSilenceDialog(alert, overview), "data-key": `silence ${alert.key}` }, renderIcon("bell"), "Silence");
}
