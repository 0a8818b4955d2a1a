// Plays one run, or two side by side. The slider holds the step, and all else follows it.
const MOST_TICKS_TO_PLAY = 150;

function nearest(steps, step) {
  return steps.reduce((best, at, i) => (Math.abs(at - step) < Math.abs(steps[best] - step) ? i : best), 0);
}

function frameNear(frames, step) {
  return frames[nearest(frames.map(([at]) => at), step)];
}

// `onSettle` is told of each step at which the reader leaves it.
function setUpPlayer(element, onSettle, episodeFrames) {
  const find = (selector) => element.querySelector(selector);
  const all = (selector) => [...element.querySelectorAll(selector)];
  const data = JSON.parse(find("script").textContent);
  const { runs, charts } = data;
  const [slider, play, holders] = [find("input"), find(".play"), all(".chart")];
  const [first, last] = [Number(slider.min), Number(slider.max)];
  let scales = [];
  let timer = null;
  runs.forEach((run) => (run.frames ??= episodeFrames));

  // Nothing is observed or played at a run's end, so there the step before it stands in.
  const entryOf = (values, run, step) => {
    const i = nearest(run.steps, step);
    return values?.[i] ?? (i === run.steps.length - 1 ? values?.[i - 1] : null) ?? null;
  };
  const valueOf = (run, name, step) => {
    const value = entryOf(run.series[name], run, step);
    if (value === null) return "–";
    return charts.at(-1).shares?.includes(name) ? `${short(100 * value)}%` : short(value);
  };
  const showFrame = (figure, run, step) => {
    if (!run.frames.length) return "";
    const [at, image] = frameNear(run.frames, step);
    figure.querySelector("img").src = image;
    return at === step ? "" : ` (frame of step ${at})`;
  };
  const showRun = (figure, run, asked) => {
    const end = run.steps.at(-1);
    const step = Math.min(asked, end);
    const move = run.actions[run.steps.indexOf(step)];
    let state = step === end && run.ending ? `, the end: ${run.ending}` : "";
    if (run.takes_turns && !state) state = `: the agent's turn${move && runs.length > 1 ? `, it plays ${move}` : ""}`;
    figure.querySelector(".when").textContent = `step ${step}${state}${showFrame(figure, run, step)}`;
  };
  const showAfterMove = (figure, step) => {
    const caption = data.after_moves[step];
    figure.style.visibility = caption ? "" : "hidden";
    const nearby = showFrame(figure, runs[0], Math.min(step + 1, last));
    figure.querySelector(".when").textContent = caption ? caption + nearby : "";
  };
  const showReadout = (step) => {
    const reading = (row, run) => {
      if (row.dataset.field === "action") return entryOf(run.actions, run, step) ?? "–";
      if (row.dataset.field !== "step") return valueOf(run, row.dataset.series, step);
      const at = run.steps[nearest(run.steps, step)];
      return at === run.steps.at(-1) ? `last: ${at - 1}` : at;
    };
    for (const row of all(".readout > div")) {
      row.querySelectorAll("dd").forEach((cell, i) => (cell.textContent = reading(row, runs[i])));
    }
    all(".reading").forEach((cell, i) => {
      cell.textContent = valueOf(runs[i % runs.length], charts[Math.floor(i / runs.length)].series, step);
    });
  };
  const show = () => {
    const step = slider.valueAsNumber;
    all("figure.run").forEach((figure, i) => showRun(figure, runs[i], step));
    if (find("figure.after")) showAfterMove(find("figure.after"), step);
    if (find(".remark")) find(".remark").textContent = data.notes[step] ?? "";
    showReadout(step);
    scales.forEach(({ x }, i) => {
      for (const end of ["x1", "x2"]) holders[i].querySelector(".now").setAttribute(end, x(step));
    });
  };
  const redraw = () => {
    if (element.clientWidth) scales = charts.map((chart, i) => drawChart(holders[i], chart, { ...data, first, last }));
    show();
  };
  const go = (step) => {
    slider.value = step;
    show();
  };
  const seek = (step) => {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
    go(step);
  };
  const settle = () => {
    seek(slider.valueAsNumber);
    onSettle(slider.valueAsNumber);
  };

  slider.addEventListener("input", () => seek(slider.valueAsNumber));
  slider.addEventListener("change", settle);
  play.addEventListener("click", () => {
    if (timer) return settle();
    if (slider.valueAsNumber === last) go(first);
    const stride = Math.ceil((last - first) / MOST_TICKS_TO_PLAY);
    const pause = Math.min(600, Math.max(60, 4000 / (last - first)));
    play.textContent = "Pause";
    timer = setInterval(() => (slider.valueAsNumber === last ? settle() : go(slider.valueAsNumber + stride)), pause);
  });
  holders.forEach((holder, i) => {
    const follow = (event) => seek(scales[i].stepAt(event.clientX - holder.getBoundingClientRect().left));
    holder.addEventListener("pointerdown", (event) => {
      holder.setPointerCapture(event.pointerId);
      follow(event);
    });
    holder.addEventListener("pointermove", (event) => holder.hasPointerCapture(event.pointerId) && follow(event));
    holder.addEventListener("lostpointercapture", settle);
  });
  find("select")?.addEventListener("change", (event) => {
    charts.at(-1).series = event.target.value;
    redraw();
  });
  new ResizeObserver(redraw).observe(element);
  go(data.step);
  return { seek, redraw, opening: data.step, frames: runs[0].frames };
}
