const KINDS = ["failed", "rescued"];
const PLOT = { height: 220, left: 56, right: 12, top: 10, bottom: 24 };

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

// Draws one quantity of both runs, and returns the function that places a step on it.
function draw(holder, failure, name, last) {
  const width = holder.clientWidth || 1000;
  const values = failure.runs.flatMap((run) => run.series[name] ?? []);
  const [low, high] = name === "risk of failing" ? [0, 1] : [Math.min(...values), Math.max(...values)];
  const floor = PLOT.height - PLOT.bottom;
  const x = (step) => PLOT.left + ((width - PLOT.left - PLOT.right) * step) / last;
  const y = (value) => floor - (floor - PLOT.top) * (high > low ? (value - low) / (high - low) : 0.5);
  const plot = shape("svg", { width, height: PLOT.height, role: "img", "aria-label": `${name} at each step` });
  if (failure.override) {
    const [from, to] = failure.override.map(x);
    plot.append(shape("rect", { x: from, width: Math.max(2, to - from), y: PLOT.top, height: floor - PLOT.top }));
  }
  for (const [first, final] of failure.logged) {
    const size = { width: Math.max(2, x(final + 1) - x(first)), height: floor - PLOT.top };
    plot.append(shape("rect", { x: x(first), y: PLOT.top, ...size, class: "logged" }));
  }
  for (const value of new Set([low, (low + high) / 2, high])) {
    plot.append(shape("line", { x1: x(0), x2: x(last), y1: y(value), y2: y(value) }));
    plot.append(shape("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, short(value)));
  }
  for (const step of new Set([0, 1, 2, 3, 4].map((quarter) => Math.round((last * quarter) / 4)))) {
    const anchor = step === last ? "end" : "middle";
    plot.append(shape("text", { x: x(step), y: PLOT.height - 6, "text-anchor": anchor }, step ? step : "step 0"));
  }
  for (const [i, run] of [...failure.runs.entries()].reverse()) {
    const points = (run.series[name] ?? []).map((value, j) => `${x(run.steps[j])},${y(value)}`);
    plot.append(shape("polyline", { points: points.join(" "), class: KINDS[i] }));
  }
  plot.append(shape("line", { class: "now", y1: PLOT.top, y2: floor }));
  holder.replaceChildren(plot);
  return x;
}

function setUpFailure(article, failure) {
  const find = (selector) => article.querySelector(selector);
  const last = Math.max(...failure.runs.map((run) => run.length));
  const choice = find("select");
  const slider = find(".controls input");
  const names = new Set(failure.runs.flatMap((run) => Object.keys(run.series)));
  choice.append(...[...names].map((name) => new Option(name, name, false, name === failure.opening)));
  let x = draw(find(".lines"), failure, choice.value, last);

  const show = (step) => {
    for (const end of ["x1", "x2"]) find(".lines .now").setAttribute(end, x(step));
    failure.runs.forEach((run, i) => {
      const figure = find(`figure.${KINDS[i]}`);
      const value = run.series[choice.value]?.[nearest(run.steps, step)];
      let when = step >= run.length ? `ended at step ${run.length}` : `step ${step}`;
      if (run.frames.length) {
        const [at, image] = frameNear(run.frames, step);
        figure.querySelector("img").src = image;
        if (at !== step && step < run.length) when += ` (frame ${at})`;
      }
      figure.querySelector("span").textContent = value === undefined ? when : `${when} · ${short(value)}`;
    });
  };
  const redraw = () => {
    x = draw(find(".lines"), failure, choice.value, last);
    show(slider.valueAsNumber);
  };
  slider.max = last;
  slider.value = failure.runs[0].length;
  const seek = drive(find(".controls"), show, Math.ceil(last / 200), 60);
  find(".lines").addEventListener("pointermove", (event) => {
    const offset = event.clientX - find(".lines").getBoundingClientRect().left;
    seek(Math.round((last * (offset - x(0))) / (x(last) - x(0))));
  });
  choice.addEventListener("change", redraw);
  new ResizeObserver(redraw).observe(article);
}

const failures = [...document.querySelectorAll(".failure")];
failures.forEach((article, i) => setUpFailure(article, data[i]));
setUpTabs(failures);
