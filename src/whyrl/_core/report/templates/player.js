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

// Each button of the page's navigation shows one of the articles.
function setUpTabs(articles) {
  const tabs = [...document.querySelectorAll("nav button")];
  tabs.forEach((chosen, i) =>
    chosen.addEventListener("click", () => {
      articles.forEach((article, j) => (article.hidden = i !== j));
      tabs.forEach((tab, j) => tab.setAttribute("aria-pressed", String(i === j)));
    }),
  );
}
