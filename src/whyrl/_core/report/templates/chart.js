// Draws the series of a player's runs over their steps, at the width that the page gives it.
const MARGIN = { left: 64, right: 24, top: 12, bottom: 26 };

// As the page's sentences write a number: three significant digits, and all of the whole part.
function short(value) {
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  const text = value && Math.abs(value) < 1e-4 ? value.toExponential(2) : (value || 0).toLocaleString("en-US", digits);
  return text.replaceAll("-", "−");
}

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

// Round values from `low` to `high`: at least two, and about `count`.
function ticks(low, high, count, finest = 0) {
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(finest, unit * ([5, 2].find((factor) => factor * unit <= 1.2 * rough) ?? 1));
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => Number(((first + i) * gap).toPrecision(12)));
}

function tickLabel(value) {
  const isLong = Math.abs(value) >= 1e5 || (value && Math.abs(value) < 1e-3);
  return (isLong ? value.toExponential() : String(value)).replaceAll("-", "−");
}

function pointsOf(run, name) {
  return (run.series[name] ?? []).map((value, i) => [run.steps[i], value]).filter(([, value]) => value !== null);
}

function valueRange(chart, runs, fall) {
  const values = [
    ...runs.flatMap((run) => pointsOf(run, chart.series).map(([, value]) => value)),
    ...(chart.marks ?? []).flatMap((mark) => [mark.value, ...(mark.interval ?? [])]),
    ...(chart.bars ? [chart.floor] : []),
    ...(fall ? [fall.before, fall.after] : []),
  ];
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  const pad = (high - low) / 20 || Math.abs(high) / 2 || 1;
  return [low - pad, high + pad];
}

// Each value stands as a bar that reaches halfway to its neighbours.
function barOutline(points, x, y, floor, clamp) {
  const corners = points.flatMap(([step, value], i) => {
    const sides = [points[i - 1]?.[0] ?? step - 1, points[i + 1]?.[0] ?? step + 1].map((other) => x((step + other) / 2));
    return [[sides[0], floor], ...sides.map((side) => [side, clamp(value, floor)]), [sides[1], floor]];
  });
  return corners.map(([across, value]) => `${across},${y(value)}`).join(" ");
}

// Returns the functions from a step to its place across the chart, and back.
function drawChart(holder, chart, player) {
  const { runs, bands, first, last } = player;
  const [width, height] = [holder.clientWidth, chart.low ? 130 : 210];
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const fall = chart.fall?.series === chart.series ? chart.fall : null;
  const isShare = chart.shares?.includes(chart.series);
  const [low, high] = isShare ? [0, 1] : valueRange(chart, runs, fall);
  const stepWidth = (right - MARGIN.left) / (last - first + 1);
  const x = (step) => MARGIN.left + stepWidth * (step - first + 0.5);
  const y = (value) => bottom - ((bottom - MARGIN.top) * (value - low)) / (high - low);
  const plot = shape("svg", { width, height, role: "img", "aria-label": `${chart.series} at each step` });
  const add = (...what) => plot.append(shape(...what));

  for (const band of bands) {
    const size = { width: Math.max(2, stepWidth * (band.last - band.first + 1)), height: bottom - MARGIN.top };
    add("rect", { x: x(band.first - 0.5), y: MARGIN.top, ...size, class: band.kind });
  }
  for (const value of ticks(low, high, chart.low ? 2.5 : 4)) {
    add("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value), class: "grid" });
    add("text", { x: MARGIN.left - 6, y: y(value), class: "value" }, isShare ? `${short(100 * value)}%` : tickLabel(value));
  }
  add("text", { x: 0, y: height - 6 }, "step");
  for (const step of ticks(first, last, Math.max(2.5, width / 150), 1)) {
    add("text", { x: x(step), y: height - 6, class: "step" }, step);
  }
  for (const run of runs) {
    const points = pointsOf(run, chart.series);
    if (chart.bars) {
      add("polygon", { points: barOutline(points, x, y, chart.floor, Math.max), class: "helpful" });
      add("polygon", { points: barOutline(points, x, y, chart.floor, Math.min), class: "harmful" });
    } else {
      add("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" "), class: run.tone });
    }
  }
  if (fall) add("line", { x1: x(fall.step), y1: y(fall.before), x2: x(fall.until), y2: y(fall.after), class: "fall" });
  add("line", { class: "now", y1: MARGIN.top, y2: bottom });
  chart.marks?.forEach((mark, i) => {
    const across = x(mark.step);
    const [y1, y2] = (mark.interval ?? [mark.value, mark.value]).map(y);
    add("line", { x1: across, x2: across, y1, y2, class: `interval ${mark.kind}` });
    add("circle", { cx: across, cy: y(mark.value), r: 9, class: mark.kind });
    add("text", { x: across, y: y(mark.value), class: "number" }, i + 1);
  });
  holder.replaceChildren(plot);
  return { x, stepAt: (across) => first + Math.floor((across - MARGIN.left) / stepWidth) };
}
