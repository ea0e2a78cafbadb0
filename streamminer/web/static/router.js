// Hash-based routing. Fragments work in a report file and behind a proxy's path prefix.

/** Return `?name=value&…`. An array repeats its name; null, undefined, false and "" are omitted. */
export function buildQueryString(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter((value) => value || value === 0).map((value) => [name, value]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const buildPageUrl = (pageName, parameters = {}) => `#/${pageName}${buildQueryString(parameters)}`;
export const buildItemsetUrl = ({ stream, items, key }) => buildPageUrl("itemset", { stream, item: items, alert: key });

export function getCurrentRoute() {
  const [, pageName, queryString] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  return { pageName, parameters: new URLSearchParams(queryString) };
}

export const getRouteParameter = (name) => getCurrentRoute().parameters.get(name);

/** Merge `changes` into the URL without navigating, so that Back and shared links restore them. */
export function updateRouteParameters(changes) {
  const { pageName, parameters } = getCurrentRoute();
  const current = Object.fromEntries([...parameters.keys()].map((name) => [name, parameters.getAll(name)]));
  history.replaceState(null, "", buildPageUrl(pageName, { ...current, ...changes }));
}
