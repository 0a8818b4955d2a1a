function readout(episode, step) {
  if (step === episode.length) return [["step", `${step} (the end)`]];
  const i = nearest(episode.steps, step);
  return [
    ["step", String(episode.steps[i])],
    ["importance", short(episode.importance[i])],
    ["action", data.action_names[episode.actions[i]] ?? episode.actions[i].map(short).join(", ")],
    ...(episode.overrides.some(([first, last]) => first <= episode.steps[i] && episode.steps[i] <= last) ? [["chosen by", "not the agent"]] : []),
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
articles.forEach((article, i) => {
  const episode = data.episodes[i];
  setUpPlayer(article, episode);
  article.querySelectorAll(".moment").forEach((card, j) => setUpFutures(card, episode, episode.futures[j]));
});
setUpTabs(articles);
