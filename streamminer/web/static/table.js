// Tables and pagination.
//
// A column is {label, renderCell(row), sort?, order?, classes?}. `sort` is its sort key in the API,
// `order` its initial sort order, and `classes` the dot-separated CSS classes of its cells.

import { createRefresher, h, patchChildren, renderIcon, setChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import { getRouteParameter, updateRouteParameters } from "./router.js";

/** `renderHeader(column)` returns the attributes and the content of a header cell. */
export function renderTable(label, columns, rows, renderHeader = (column) => [{}, column.label]) {
  const headerCells = columns.map((column) => {
    const [attributes, content] = renderHeader(column);
    return h(`th.${column.classes ?? ""}`, { scope: "col", ...attributes }, content);
  });
  const bodyRows = rows.map((row) =>
    h("tr", {}, columns.map((column) => h(`td.${column.classes ?? ""}`, {}, column.renderCell(row)))),
  );
  return h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, headerCells)), h("tbody", {}, bodyRows));
}

/** A button with no handler is `aria-disabled` instead of `disabled`, so that it keeps the focus. */
export function renderPager(text, onPrevious, onNext) {
  const renderButton = (name, handler) =>
    h("button.round", {
      "aria-label": `${name === "next" ? "Next" : "Previous"} page`,
      "aria-disabled": String(!handler),
      "data-key": name,
      onclick: () => handler && handler(),
    }, renderIcon(name));
  return h("div.pager", {}, h("span.note", {}, text), renderButton("previous", onPrevious), renderButton("next", onNext));
}

/**
 * Server-side pagination, with the offset stored in the route parameter `${id}.from`.
 * `fetchPage({offset, limit})` resolves to a page, and `renderPage(page, pager)` displays it in
 * `container`. If a search, a sort or a page turn fails, `container` loses the rows of the earlier one.
 */
export function createPaginator({ id, limit, container, fetchPage, renderPage }) {
  const getOffset = () => Math.max(0, parseInt(getRouteParameter(`${id}.from`), 10) || 0);
  const setOffset = (offset) => {
    updateRouteParameters({ [`${id}.from`]: offset || null });
    return refresh().catch((error) => {
      refresh.invalidate();
      setChildren(container, h("p.empty", {}, "This could not be loaded."));
      throw error;
    });
  };
  const refresh = createRefresher(
    () => fetchPage({ offset: getOffset(), limit }),
    (page) => {
      const end = page.offset + page.rows.length;
      if (page.offset && !page.rows.length) return setOffset(0);
      const pager = page.total > limit && renderPager(
        `${formatNumber(page.offset + 1)}–${formatNumber(end)} of ${formatNumber(page.total)}`,
        page.offset > 0 && (() => setOffset(Math.max(0, page.offset - limit))),
        end < page.total && (() => setOffset(end)),
      );
      return renderPage(page, pager);
    },
  );
  return { refresh, resetOffset: () => setOffset(0) };
}

/** A paginated table whose sort state is stored in the route parameters `${id}.sort` and `${id}.order`. */
export function createSortableTable({ id, label, columns, defaultSort, limit, fetchPage, getEmptyText, renderFooter, onRender }) {
  const node = h("div.paged");

  function getSortState() {
    const findColumn = (sortKey) => columns.find((column) => sortKey && column.sort === sortKey);
    const column = findColumn(getRouteParameter(`${id}.sort`)) ?? findColumn(defaultSort);
    const order = ["asc", "desc"].find((value) => value === getRouteParameter(`${id}.order`));
    return { sort: column.sort, order: order ?? column.order ?? "desc" };
  }

  function renderHeader(column) {
    if (!column.sort) return [{}, column.label];
    const sortState = getSortState();
    const isActive = sortState.sort === column.sort;
    const onclick = () => {
      const order = isActive ? { asc: "desc", desc: "asc" }[sortState.order] : null;
      updateRouteParameters({ [`${id}.sort`]: column.sort, [`${id}.order`]: order });
      paginator.resetOffset();
    };
    const attributes = { "aria-sort": isActive && `${sortState.order}ending` };
    return [attributes, h("button", { "data-key": column.sort, onclick }, column.label)];
  }

  const paginator = createPaginator({
    id,
    limit,
    container: node,
    // The sort state and the empty text are part of the result, so that a change to either renders it again.
    fetchPage: async (range) => ({
      ...(await fetchPage({ ...range, ...getSortState() })),
      ...getSortState(),
      emptyText: getEmptyText(),
    }),
    renderPage(page, pager) {
      const table = page.total > 0 && renderTable(label, columns, page.rows, renderHeader);
      patchChildren(node, table || h("p.empty", {}, page.emptyText), h("footer", {}, renderFooter?.(page), pager));
      onRender?.(page);
    },
  });
  return { node, getSortState, ...paginator };
}
