// DOM helpers. Strings always become text nodes, so data is never parsed as markup.

const DEBOUNCE_MILLISECONDS = 150;
const ICON_PATHS = {
  logo: "M7 17v-3M12 17v-6M17 17V7",
  rising: "M3 17l6-6 4 4 8-8M15 7h6v6",
  falling: "M3 7l6 6 4-4 8 8M15 17h6v-6",
  onshelf: "M3 20h18M6 20V9h5v11M14 20V4h4v16",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14M20 20l-4-4",
  download: "M12 4v11M7 10l5 5 5-5M5 20h14",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5",
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 12.5l5 5 9-11",
  bell: "M5 17h14l-1.5-3v-4a5.5 5.5 0 0 0-11 0v4zM10.5 20.5h3",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.01",
  plus: "M12 6v12M6 12h12",
  minus: "M6 12h12",
  flat: "M4 12h16",
  store: "M4 10l1.5-6h13L20 10zM5.5 10v10h13V10M10 20v-5h4v5",
};

const isRendered = (value) => value !== null && value !== undefined && value !== false;
const flattenChildren = (children) => children.flat(Infinity).filter(isRendered);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isRendered(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

/** Create an HTML element, hyperscript style. `selector` is a tag and classes: h("p.note", {}, "text"). */
export function h(selector, attributes, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = populateElement(document.createElement(tagName), attributes, children);
  element.classList.add(...classNames.filter(Boolean));
  return element;
}

export function createSvgElement(tagName, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tagName), attributes, children);
}

export function renderIcon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: ICON_PATHS[name] }));
}

/** Run `update`. The focus then moves to the control in `container` with the same `data-key` or `href`. */
function preserveFocus(container, update) {
  const getKey = (element) => element.dataset.key ?? element.getAttribute("href");
  const focusedKey = container.contains(document.activeElement) && getKey(document.activeElement);
  update();
  if (!focusedKey) return;
  const controls = [...container.querySelectorAll("[data-key], [href]")];
  controls.find((control) => getKey(control) === focusedKey)?.focus({ preventScroll: true });
}

export function setChildren(container, ...children) {
  preserveFocus(container, () => container.replaceChildren(...flattenChildren(children)));
}

function patchChildNodes(parent, newNodes) {
  const oldNodes = [...parent.childNodes];
  oldNodes.slice(newNodes.length).forEach((node) => node.remove());
  newNodes.forEach((newNode, index) => {
    const oldNode = oldNodes[index];
    if (!oldNode) parent.append(newNode);
    else if (newNode.nodeName === "BUTTON" || !oldNode.cloneNode().isEqualNode(newNode.cloneNode())) oldNode.replaceWith(newNode);
    else patchChildNodes(oldNode, [...newNode.childNodes]);
  });
}

/**
 * As `setChildren`, but an unchanged node stays in the document, and so does a text selection in it.
 * Only buttons, which are always replaced, may have event listeners.
 */
export function patchChildren(container, ...children) {
  preserveFocus(container, () => patchChildNodes(container, [...h("div", {}, children).childNodes]));
}

/**
 * Return an async function that passes the result of `fetchData()` to `renderData`.
 * It skips a result that is unchanged, or that a later call has superseded.
 * Its method `invalidate` makes it render the next result in any case.
 */
export function createRefresher(fetchData, renderData) {
  let renderedJson;
  let latestRequestId = 0;
  const refresh = async () => {
    const requestId = ++latestRequestId;
    const data = await fetchData();
    const json = JSON.stringify(data);
    if (requestId !== latestRequestId || json === renderedJson) return;
    renderedJson = json;
    renderData(data);
  };
  return Object.assign(refresh, { invalidate: () => (renderedJson = undefined) });
}

export function debounce(callback) {
  let timerId;
  return () => {
    clearTimeout(timerId);
    timerId = setTimeout(callback, DEBOUNCE_MILLISECONDS);
  };
}
