// The pages' data source: the HTTP API, or the data embedded in a report.

import { createReportClient } from "./report_client.js";
import { buildQueryString } from "./router.js";

const REQUEST_TIMEOUT_MILLISECONDS = 20000;

class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if there was no response. */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** The request is invalid (status 4xx, or an unknown page). Retrying it does not help. */
export class RequestError extends ApiError {}

/** The service is unavailable (no response, status 401 or 5xx). The page is kept, and polling continues. */
export class UnavailableError extends ApiError {}

// The URL is absolute, because fetch rejects relative URLs on a page opened as user:password@host.
const buildApiUrl = (path, parameters) =>
  new URL(`api/${path}${buildQueryString(parameters)}`, location.origin + location.pathname).href;

async function sendRequest(url, options = {}) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MILLISECONDS);
  const response = await fetch(url, { ...options, signal }).catch(() => null);
  if (response?.status === 401) throw new UnavailableError("The service needs its token, as the password.", 401);
  const body = await response?.json().catch(() => null);
  if (!body) throw new UnavailableError("The service cannot be reached.");
  if (response.ok) return body;
  throw new (response.status < 500 ? RequestError : UnavailableError)(body.error, response.status);
}

const httpClient = {
  isLive: true,
  fetchJson: (path, parameters = {}) => sendRequest(buildApiUrl(path, parameters)),
  sendJson: (method, path, body) =>
    sendRequest(buildApiUrl(path, {}), { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }),
  getCsvUrl: (tableName, parameters) => buildApiUrl(`findings/${tableName}.csv`, parameters),
};

const reportElement = document.getElementById("report");
export const apiClient = reportElement ? createReportClient(JSON.parse(reportElement.textContent)) : httpClient;
