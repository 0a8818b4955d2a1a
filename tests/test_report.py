"""The pages, in a real browser."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

import toys
import whyrl


@pytest.fixture
def blank_plots():
    """Here they are drawn."""


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("WHYRL_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is neither on PATH nor named by WHYRL_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a result's page, which must raise no error and ask for nothing outside itself."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))

    def open_page(result):
        result.save(tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    page.close()
    assert not trouble


def test_the_page_opens_with_the_findings(opened, pendulum_result):
    assert opened(pendulum_result).locator("#findings li").all_inner_texts() == pendulum_result.findings


def test_scrubbing_shows_each_steps_frame_and_numbers(opened, pendulum_result):
    page = opened(pendulum_result)
    page.get_by_role("button", name="Episode 0").click()
    article = page.locator(".episode:visible")
    first_frame = article.locator(".now .frame").get_attribute("src")
    track = article.locator(".track")
    track.hover(position={"x": track.bounding_box()["width"] * 150.5 / 201, "y": 20})
    step, importance = article.locator("dd").all_inner_texts()[:2]
    assert step == "150"
    assert float(importance.replace("−", "-")) == pytest.approx(pendulum_result.episodes[0].importance[150], rel=0.01)
    assert "angular velocity" in article.locator(".readout").inner_text()
    assert article.locator(".now .frame").get_attribute("src") != first_frame
    article.locator(".strip button").last.click()
    assert article.locator("dd").first.inner_text() == "200 (the end)"


def test_a_moments_futures_start_alike_and_then_part(opened, pendulum_result):
    card = opened(pendulum_result).locator(".episode:visible .moment").first

    def alike():
        return card.locator(".happened img").get_attribute("src") == card.locator(".instead img").get_attribute("src")

    assert not alike()
    card.locator("input").fill("0")
    assert alike()
    card.get_by_role("button", name="Play").click()
    card.get_by_role("button", name="Pause").wait_for(state="detached")
    assert card.locator("input").input_value() == card.locator("input").get_attribute("max")


@pytest.mark.parametrize("status", ["better", "inconclusive"])
def test_the_page_names_a_driver_only_of_a_score_that_was_borne_out(status, opened, pendulum_result):
    result = replace(pendulum_result, verdict=replace(pendulum_result.verdict, status=status))
    section = opened(result).locator("#anatomy")
    assert section.locator("b").all_inner_texts() == ([result.anatomy.drivers[0].name] if status == "better" else [])
    assert section.locator("img").count() == 2


def test_the_page_fits_a_phone(opened, pendulum_result):
    page = opened(pendulum_result)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_without_a_renderer_the_page_works_and_users_text_stays_text(opened):
    name = "</script><img src=x onerror=alert(1)> $a^$"

    def agent(observation):
        return 1

    agent.__name__, env = name, toys.Gate()
    env.observation_names = [name]
    result = whyrl.explain(whyrl.load(agent, env), "statemask", episodes=13, budget=5000)
    page = opened(result)
    assert name in page.locator(".subject").inner_text()
    assert page.locator(".episode:visible dt").last.inner_text() == name
    assert page.locator(".frame").count() == 0
    assert "no rgb_array render mode" in page.locator("#findings").inner_text()
    assert page.locator("tr").count() == 14
    assert page.get_by_text("Training the mask").is_visible()
    assert "<img src=x" not in result._repr_html_()


def test_the_check_page_lists_the_episodes(opened):
    page = opened(whyrl.check(whyrl.load("cartpole"), episodes=2))
    assert page.locator("tr").last.inner_text().split() == ["1", "500", "500", "the", "time", "limit", "no"]


def test_the_attack_and_compare_pages(opened):
    task = whyrl.load("pendulum", max_steps=40)
    attacked = whyrl.attack(task, "value", span=3, episodes=20, budget=100_000)
    assert opened(attacked).locator("summary").count() == 4  # The failing seeds without an attack, and under each.
    page = opened(whyrl.compare(task, ["value", "lazy"], span=3, episodes=10, budget=60_000))
    assert page.locator("table").first.locator("td:first-child").all_inner_texts() == ["value", "lazy", "random"]


def test_the_why_page_shows_both_futures_and_keeps_names_as_text(opened):
    name = "<img src=x onerror=alert(1)> $x$"
    task = whyrl.load("cliffworld", signals=lambda seen, *rest: {name: seen[1]})
    page = opened(whyrl.why(task, state="3.5,1.2,0,0", instead_of="_,-1", budget=20_000))
    assert page.locator(".reel").count() == 2
    assert page.locator("#signals td").first.inner_text() == name
    assert page.locator("tr.total td").count() == 7


class Painted(toys.NoisyGate):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def render(self):
        return np.full((8, 8, 3), 10 * self.clock, np.uint8)


class BrokenRenderer(Painted):
    def render(self):
        raise RuntimeError("no display")


class MeddlingRenderer(Painted):
    def render(self):
        self.np_random.random()
        return super().render()


@pytest.mark.parametrize(
    ("env", "reason"), [(Painted, None), (BrokenRenderer, "no display"), (MeddlingRenderer, "plays differently")]
)
def test_frames_are_shown_only_if_they_are_true(env, reason):
    result = whyrl.explain(whyrl.load(toys.always_one, env), episodes=1, budget=5000)
    [episode] = result.episodes
    assert bool(episode.frames) == bool(episode.moments[0].future.frames) == (reason is None)
    assert reason is None or reason in result.warnings[-1]


def test_the_diagnose_page_plays_both_runs_over_any_plot(opened):
    result = whyrl.diagnose(whyrl.load("cartpole-fragile"), failures=2, budget=300_000)
    page = opened(result)
    shown = page.locator(".failure:visible")
    before = shown.locator("polyline.rescued").get_attribute("points")
    shown.locator("select").select_option("return so far")
    assert shown.locator("polyline.rescued").get_attribute("points") != before
    shown.locator("input").fill("500")
    assert shown.locator(".rescued span").inner_text() == "ended at step 500 · 500"
    assert shown.locator(".failed img").get_attribute("src") != shown.locator(".rescued img").get_attribute("src")
    page.locator("nav button").last.click()
    assert page.locator(".failure").last.is_visible()


@pytest.mark.parametrize("finished", [True, False])
def test_the_page_says_when_a_later_chance_may_have_been_missed(finished, opened):
    result = whyrl.diagnose(whyrl.load(lambda seen: 0, toys.Gate), episodes=1, fail_when="return<1")
    (failure,) = result.failures
    result = replace(result, failures=[replace(failure, search=replace(failure.search, finished=finished))])
    assert ("there may be a later chance" in opened(result).locator(".failure").inner_text()) != finished


def test_the_diagnose_page_needs_no_renderer_and_keeps_names_as_text(opened):
    class Hostile(toys.Gate):
        observation_names = ("</script><img src=x onerror=alert(1)>",)
        action_names = ("<b>wait</b>", "<i>go</i>")

    page = opened(whyrl.diagnose(whyrl.load(lambda seen: 0, Hostile), episodes=2, fail_when="return<1"))
    assert "<i>go</i> instead of <b>wait</b> at step 7" in page.locator("#findings").inner_text()
    assert page.locator("img").count() == 0
    assert page.locator(".failure:visible polyline").count() == 2


def test_the_diff_page_plays_both_agents_and_keeps_names_as_text(opened):
    class Hostile(toys.Gate):
        observation_names = ("</script><img src=x onerror=alert(1)>",)
        action_names = ("<b>wait</b>", "<i>go</i>")

    tasks = (whyrl.load(agent, Hostile) for agent in (toys.always_one, toys.always_zero))
    page = opened(whyrl.diff(*tasks, episodes=2, fail_when="return<1", budget=3000))
    shown = page.locator(".failure:visible")
    assert "step 7: the new agent plays <b>wait</b> where the old one plays <i>go</i>" in shown.inner_text()
    assert shown.locator("polyline").count() == 2 and page.locator("img:not(.plot)").count() == 0
    assert "Old agent, return 1" in shown.locator("figure.rescued").inner_text()
