// Bar charts, drawn with uPlot. The x axis is the bin index, as in a window, so a skipped bin
// leaves no gap.

import { h, renderIcon, setChildren } from "./dom.js";

const ATTACH_TIMEOUT_MILLISECONDS = 60000;
const MIN_VISIBLE_BARS = 7;
const MIN_BARS_FOR_ZOOM = 22;

const chartsByNode = new Map();

function destroyDetachedCharts() {
  for (const [node, chart] of chartsByNode) {
    // A new page's charts are detached until all its requests have finished.
    if (node.isConnected || (!chart.plot && performance.now() < chart.createdAt + ATTACH_TIMEOUT_MILLISECONDS)) continue;
    resizeObserver.unobserve(node);
    chart.plot?.destroy();
    chartsByNode.delete(node);
  }
}

const resizeObserver = new ResizeObserver((entries) => {
  destroyDetachedCharts();
  for (const { target } of entries) chartsByNode.get(target)?.fitToNode();
});

/** Call this after a theme change: the stylesheet does not apply to a canvas. */
export function redrawCharts() {
  for (const chart of chartsByNode.values()) chart.plot?.redraw();
}

/** Return the current value of the CSS variable `--${name}` as an rgba() colour. */
function resolveColour(name, alpha = 1) {
  const element = document.body.appendChild(h("span"));
  element.style.color = `var(--${name})`;
  const channels = getComputedStyle(element).color.match(/[\d.]+/g).slice(0, 3);
  element.remove();
  return `rgba(${channels}, ${alpha})`;
}

/** The fill of an "absent" band. A solid grey fill would be mistaken for a bar. */
function createHatchPattern(context) {
  const size = Math.round(8 * devicePixelRatio);
  const tileContext = h("canvas", { width: size, height: size }).getContext("2d");
  tileContext.strokeStyle = resolveColour("muted", 0.4);
  tileContext.lineWidth = devicePixelRatio;
  tileContext.stroke(new Path2D(`M0 ${size}L${size} 0`));
  return context.createPattern(tileContext.canvas, "repeat");
}

function drawBands(plot, bands) {
  const { ctx: context, bbox } = plot;
  const fillsByColour = new Map();
  context.save();
  context.beginPath();
  context.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  context.clip();
  for (const { firstIndex, lastIndex, colour } of bands) {
    const [left, right] = [firstIndex - 0.5, lastIndex + 0.5].map((x) => Math.round(plot.valToPos(x, "x", true)));
    if (!fillsByColour.has(colour)) {
      fillsByColour.set(colour, colour === "absent" ? createHatchPattern(context) : resolveColour(colour, 0.13));
    }
    context.fillStyle = fillsByColour.get(colour);
    context.fillRect(left, bbox.top, right - left, bbox.height);
  }
  context.restore();
}

/** The first tick, and each that starts a year, has the year on a second line. */
function formatXTicks({ values, formatXTick, getYear }, indices) {
  let previousYear = "";
  return indices.map((index) => {
    if (!(index in values)) return "";
    const year = getYear(index);
    const text = year === previousYear ? formatXTick(index) : `${formatXTick(index)}\n${year}`;
    previousYear = year;
    return text;
  });
}

function createPlotOptions(spec, width, { getRange, onCursorMove, onSelect }) {
  const { values, colours, bands, formatXTick, formatYTick } = spec;
  const font = `12px ${getComputedStyle(document.body).fontFamily}`;
  const axisDefaults = { font, stroke: () => resolveColour("muted"), ticks: { show: false } };
  const paths = uPlot.paths.bars({ size: [0.74, 44], radius: values.length > 60 ? 0 : 0.12 });
  return {
    width,
    height: 220,
    padding: [10, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: values.length >= MIN_BARS_FOR_ZOOM, setScale: false, dist: 8 }, points: { show: false } },
    scales: {
      x: { time: false, range: () => [getRange()[0] - 0.6, getRange()[1] + 0.6] },
      y: { range: (_, min, max) => uPlot.rangeNum(Math.min(min, 0), Math.max(max, 0) || +!min, 0.08, true) },
    },
    axes: [
      {
        ...axisDefaults,
        size: 44,
        space: formatXTick(0).length * 7 + 34,
        grid: { show: false },
        incrs: [1, 2, 3, 4, 7, 14, 28, 56, 112, 224, 448, 896, 1792, 3584, 7168],
        values: (_, indices) => formatXTicks(spec, indices),
      },
      {
        ...axisDefaults,
        size: 54,
        space: 40,
        grid: { stroke: () => resolveColour("line"), width: 1 },
        values: (_, ticks) => ticks.map(formatYTick),
      },
    ],
    series: [
      {},
      ...[...new Set(colours)].map((colour) => ({ paths, width: 0, fill: () => resolveColour(colour), points: { show: false } })),
    ],
    hooks: {
      drawClear: [(plot) => drawBands(plot, bands)],
      setSelect: [(plot) => {
        const { left, width: selectedWidth } = plot.select;
        plot.setSelect({ width: 0, height: 0 }, false);
        if (selectedWidth) onSelect(plot.posToIdx(left), plot.posToIdx(left + selectedWidth));
      }],
      setCursor: [(plot) => onCursorMove(plot.cursor.idx)],
    },
  };
}

/** Return [first, last], moved or widened to lie within `barCount` bars and have enough of them. */
function clampRange([first, last], barCount) {
  const length = Math.min(Math.max(Math.round(last - first) + 1, MIN_VISIBLE_BARS), barCount);
  const start = Math.max(0, Math.min(Math.round(first), barCount - length));
  return [start, start + length - 1];
}

function renderZoomControls([first, last], barCount, rangeText, setRange) {
  const length = last - first + 1;
  const renderButton = (label, content, isEnabled, range) => h(`button.${typeof content === "string" ? "" : "round"}`, {
    "aria-label": label,
    "aria-disabled": String(!isEnabled),
    "data-key": label,
    onclick: () => isEnabled && setRange(range),
  }, content);
  return [
    h("span.note.zoom-range", {}, rangeText),
    renderButton("Earlier", renderIcon("previous"), first > 0, [first - length / 2, last - length / 2]),
    renderButton("Zoom out", renderIcon("minus"), length < barCount, [first - length / 2, last + length / 2]),
    renderButton("Zoom in", renderIcon("plus"), length > MIN_VISIBLE_BARS, [first + length / 4, last - length / 4]),
    renderButton("Later", renderIcon("next"), last < barCount - 1, [first + length / 2, last + length / 2]),
    renderButton("Show all", "All", length < barCount, [0, barCount - 1]),
  ];
}

/**
 * `colours[index]` is the name of a bar's CSS colour variable. `bands` are shaded ranges:
 * [{firstIndex, lastIndex, colour}]. A live region above the chart shows `describeBar(index)` for the
 * bar that the pointer or the arrow keys select. The chart opens on the bars [first, last] of
 * `initialRange`, unless the map `zoomState` has the range that the user chose for its `label`.
 */
export function renderBarChart(spec) {
  const { label, values, colours, bands, describeBar, describeRange, zoomState } = spec;
  const [initialFirst, initialLast] = zoomState.get(label) ?? spec.initialRange ?? [0, Infinity];
  const isZoomable = values.length >= MIN_BARS_FOR_ZOOM;
  let range = [0, values.length - 1];
  if (isZoomable) range = clampRange([Math.max(initialFirst, 0), Math.min(initialLast, range[1])], values.length);
  let selectedIndex = range[1];
  const readout = h("p.chart-readout", { "aria-live": "polite" }, describeBar(selectedIndex));
  const zoomControls = h("div.zoom-controls");
  const selectBar = (index) => {
    if ((index ?? range[1]) === selectedIndex) return;
    selectedIndex = index ?? range[1];
    setChildren(readout, describeBar(selectedIndex));
  };
  const updateControls = () => setChildren(zoomControls, isZoomable && renderZoomControls(range, values.length, describeRange(...range), setRange));
  function setRange(newRange) {
    range = clampRange(newRange, values.length);
    zoomState.set(label, range);
    chart.plot.setScale("x", { min: range[0] - 0.6, max: range[1] + 0.6 });
    selectBar(null);
    updateControls();
  }
  const chart = {
    createdAt: performance.now(),
    fitToNode() {
      const width = node.clientWidth;
      if (!width) return;
      if (chart.plot) return chart.plot.setSize({ width, height: chart.plot.height });
      const series = [...new Set(colours)].map((colour) => values.map((value, index) => (colours[index] === colour ? value : null)));
      const callbacks = { getRange: () => range, onCursorMove: selectBar, onSelect: (...indices) => setRange(indices) };
      chart.plot = new uPlot(createPlotOptions(spec, width, callbacks), [[...values.keys()], ...series], node);
      chart.plot.setScale("x", { min: range[0] - 0.6, max: range[1] + 0.6 });
    },
  };
  const onkeydown = (event) => {
    const index = { ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1, Home: 0, End: values.length - 1 }[event.key];
    if (!(index in values)) return;
    event.preventDefault();
    const shift = Math.min(index - range[0], 0) + Math.max(index - range[1], 0);
    if (shift) chart.plot.batch(() => setRange(range.map((edge) => edge + shift)));
    chart.plot.setCursor({ left: chart.plot.valToPos(index, "x"), top: 10 });
  };
  const shadedRanges = bands.filter((band) => band.label).map((band) => ` ${band.label}: ${describeRange(band.firstIndex, band.lastIndex)}.`);
  const node = h("div.chart", {
    tabindex: 0,
    role: "img",
    "aria-label": `${label}.${shadedRanges.join("")} The arrow keys read out each bar.`,
    "data-key": label,
    onkeydown,
  });
  updateControls();
  chartsByNode.set(node, chart);
  resizeObserver.observe(node);
  return h("div.chart-container", {}, readout, node, zoomControls);
}
