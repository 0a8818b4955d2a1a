// The address holds the episode and the step that are shown, as in #episode=4&step=32.
const articles = [...document.querySelectorAll("article")];
const tabs = [...document.querySelectorAll("nav a")];

// A notebook's frame has no address of its own, and refuses.
function record(method, address) {
  try {
    history[method](null, "", address);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
  }
}

// An article's first player is its episode's own, and any others are those of its moments.
const players = articles.map((article) => {
  const episode = article.dataset.episode;
  const [own, ...others] = article.querySelectorAll(".player");
  const remember = (step) => record("replaceState", `#${new URLSearchParams(episode ? { episode, step } : { step })}`);
  const player = setUpPlayer(own, remember);
  for (const image of article.querySelectorAll("img[data-step]")) {
    image.src = frameNear(player.frames, Number(image.dataset.step))[1];
  }
  return [player, ...others.map((other) => setUpPlayer(other, () => {}, player.frames))];
});

function visit(address) {
  const asked = new URLSearchParams((address || document.body.dataset.opening).slice(1));
  const chosen = Math.max(0, articles.findIndex((article) => article.dataset.episode === asked.get("episode")));
  articles.forEach((article, i) => (article.hidden = i !== chosen));
  tabs.forEach((tab, i) => tab.setAttribute("aria-current", String(i === chosen)));
  const [player] = players[chosen];
  const step = Number.parseInt(asked.get("step"), 10);
  player.seek(Number.isNaN(step) ? player.opening : step);
  players[chosen].forEach((own) => own.redraw());
  return articles[chosen].querySelector(".player");
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  record("pushState", link.getAttribute("href"));
  const player = visit(link.getAttribute("href"));
  if (!link.closest("nav")) player.scrollIntoView({ block: "nearest" });
});
window.addEventListener("popstate", () => visit(location.hash));
// Coming back to the page, a browser restores its controls as it sees fit.
window.addEventListener("pageshow", () => visit(location.hash));
const opened = visit(location.hash);
if (location.hash) opened.scrollIntoView({ block: "nearest" });
