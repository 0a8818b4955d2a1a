"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const short = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(3))).toString().replace("-", "−");

function nearest(steps, step) {
  return steps.reduce((best, at, i) => (Math.abs(at - step) < Math.abs(steps[best] - step) ? i : best), 0);
}

function frameNear(frames, step) {
  return frames[nearest(frames.map(([at]) => at), step)];
}

// Calls `show` with the slider's value whenever it moves, and lets the button beside it play it through.
function drive(controls, show, stride, milliseconds) {
  const slider = controls.querySelector("input");
  const button = controls.querySelector(".play");
  let timer = null;
  const stop = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  const go = (value) => {
    slider.value = value;
    show(slider.valueAsNumber);
  };
  const atEnd = () => slider.valueAsNumber >= Number(slider.max);
  const seek = (value) => {
    stop();
    go(value);
  };
  slider.addEventListener("input", () => seek(slider.valueAsNumber));
  button.addEventListener("click", () => {
    if (timer) return stop();
    if (atEnd()) go(0);
    button.textContent = "Pause";
    timer = setInterval(() => (atEnd() ? stop() : go(slider.valueAsNumber + stride)), milliseconds);
  });
  go(slider.valueAsNumber);
  return seek;
}

function readout(episode, step) {
  if (step === episode.length) return [["step", `${step} (the end)`]];
  const i = nearest(episode.steps, step);
  return [
    ["step", String(episode.steps[i])],
    ["importance", short(episode.importance[i])],
    ["action", episode.actions[i].map(short).join(", ")],
    ["reward", short(episode.rewards[i])],
    ...data.names.map((name, j) => [name, short(episode.observations[i][j])]),
  ];
}

function setUpPlayer(article, episode) {
  const find = (selector) => article.querySelector(selector);
  const show = (step) => {
    find(".cursor").style.left = `${(100 * (step + 0.5)) / (episode.length + 1)}%`;
    const cells = readout(episode, step).flatMap((pair) =>
      pair.map((text, i) => Object.assign(document.createElement(i ? "dd" : "dt"), { textContent: text })),
    );
    find(".readout").replaceChildren(...cells);
    if (!episode.frames.length) return;
    const [at, image] = frameNear(episode.frames, step);
    find(".now .frame").src = image;
    find(".now figcaption").textContent = at === step ? `step ${at}` : `nearest frame: step ${at}`;
  };
  const seek = drive(find(".timeline .controls"), show, Math.ceil(episode.length / 150), 70);
  const scrub = (event) => {
    const box = find(".track").getBoundingClientRect();
    seek(Math.floor(((event.clientX - box.left) / box.width) * (episode.length + 1)));
  };
  find(".track").addEventListener("pointermove", scrub);
  find(".track").addEventListener("pointerdown", scrub);
  for (const button of article.querySelectorAll("button[data-step]")) {
    const step = Number(button.dataset.step);
    button.querySelector("img")?.setAttribute("src", frameNear(episode.frames, step)[1]);
    button.addEventListener("click", () => seek(step));
  }
}

function setUpFutures(card, episode, future) {
  const controls = card.querySelector(".controls");
  if (!controls) return;
  const put = (selector, [at, image], ended) => {
    card.querySelector(`${selector} img`).src = image;
    card.querySelector(`${selector} span`).textContent = ended ? `ended at step ${at}` : `step ${at}`;
  };
  const slider = controls.querySelector("input");
  slider.max = future.length - 1;
  slider.value = Number(card.dataset.opening);
  const show = (i) => {
    put(".happened", frameNear(episode.frames, future[i][0]), future[i][0] >= episode.length);
    put(".instead", future[i], "ends" in card.dataset && i === future.length - 1);
  };
  drive(controls, show, 1, 350);
}

const articles = [...document.querySelectorAll(".episode")];
const tabs = [...document.querySelectorAll("nav button")];
articles.forEach((article, i) => {
  const episode = data.episodes[i];
  setUpPlayer(article, episode);
  article.querySelectorAll(".moment").forEach((card, j) => setUpFutures(card, episode, episode.futures[j]));
  tabs[i].addEventListener("click", () => {
    articles.forEach((other, j) => (other.hidden = i !== j));
    tabs.forEach((tab, j) => tab.setAttribute("aria-pressed", String(i === j)));
  });
});
