"""The pages, in a real browser."""

import base64
import html
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import reports
import toys
import whyrl
from reports import HOSTILE
from whyrl._core.report import commands, explain_findings, links, paired, sweep, words

PAGES = ("explain", *reports.NAMES)
PLAYING = [name for name in PAGES if re.search(r"explain|diagnose|diff|why$", name)]
PHONE = {"width": 390, "height": 800}
AUDIT = Path(__file__).with_name("audit.js").read_text()
NUMBER = r"[−+]?\d[\d,]*(?:\.\d+)?(?:e[−+]\d+)?"
# Each line's last value, read off the chart by its axis, as a reader would.
LINE_ENDS = """chart => {
  const ticks = [...chart.querySelectorAll("text.value")];
  const [[y0, v0], [y1, v1]] = [ticks[0], ticks.at(-1)].map(
    (tick) => [Number(tick.getAttribute("y")), Number(tick.textContent.replaceAll("−", "-"))]);
  return [...chart.querySelectorAll("polyline")].map(
    (line) => v0 + ((v1 - v0) * (line.points[line.points.length - 1].y - y0)) / (y1 - y0));
}"""


@pytest.fixture
def blank_plots():
    """Here they are drawn."""


@pytest.fixture(scope="module")
def result_of(pendulum_result):
    return lambda name: pendulum_result if name == "explain" else reports.result(name)


@pytest.fixture(scope="module")
def file_of(result_of, tmp_path_factory):
    """The page of a result, or of the one with that name."""

    @cache
    def saved(result):
        folder = tmp_path_factory.mktemp("page")
        (result_of(result) if isinstance(result, str) else result).save(folder)
        return folder / "report.html"

    return saved


@pytest.fixture(scope="module")
def tab():
    chromium = os.environ.get("WHYRL_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is neither on PATH nor named by WHYRL_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page, trouble = browser.new_page(offline=True, viewport=PHONE), []
        page.set_default_timeout(15_000)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))
        yield page, trouble


@pytest.fixture
def opened(tab, file_of):
    """Opens a page, which must raise no error and ask for nothing outside itself."""
    page, trouble = tab
    trouble.clear()

    def open_page(result):
        page.goto(file_of(result).as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    assert not trouble


def numbers(text):
    return [float(word.replace("−", "-").replace(",", "")) for word in re.findall(NUMBER, text)]


def shown(page):
    """The episode, the slider's step and the step under the frame."""
    episode, step, caption = page.locator("article:visible").evaluate(
        """article => [article.dataset.episode, article.querySelector("input").valueAsNumber,
          [...article.querySelector(".views").querySelectorAll(".run .when")].map(when => when.textContent)]"""
    )
    assert step == max(numbers(text)[0] for text in caption)  # Of two runs, one may have ended.
    return episode and int(episode), step


def readout(page):
    rows = page.locator("article:visible .readout > div")
    return dict(rows.evaluate_all("rows => rows.map(row => [row.children[0].innerText, row.children[1].innerText])"))


def frame(episode, step):
    return "data:image/webp;base64," + base64.b64encode(episode.frames.images()[step]).decode()


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.thorough
def test_a_page_holds_its_findings_and_is_legible_on_a_phone(name, opened, result_of):
    page = opened(name)
    findings = result_of(name).findings
    expected = findings[: -len(result_of(name).methods)] if "compare" in name else findings  # Its table has the rest.
    assert sorted(page.locator("#findings li").all_text_contents()) == sorted(expected)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate(AUDIT) == []


def test_the_audit_finds_each_kind_of_fault(opened):
    page = opened("check")
    page.add_style_tag(content="table { width: 500px } h2 { font-size: 9px; color: #d2590f } .plot { width: 200px }")
    kinds = {fault.partition(":")[0] for fault in page.evaluate(AUDIT)}
    assert kinds >= {"the page scrolls sideways", "overflows", "small", "low contrast", "small in a plot"}


@pytest.mark.parametrize("name", PLAYING)
def test_each_finding_links_to_its_moment_and_a_reload_keeps_it(name, opened, result_of):
    page = opened(name)
    named = []
    for row, finding in enumerate(result_of(name).findings):
        episode = re.search(r"[Ee]pisode (\d+)", finding)
        if step := re.search(r"[Aa]t steps? (\d+)|between steps (\d+)", finding):
            named.append((row, (episode and int(episode[1]), int(step[1] or step[2]))))
    assert shown(page) == named[0][1]
    for row, moment in reversed(named):
        page.locator("#findings li").nth(row).locator("a").first.click()
        assert shown(page) == moment
        page.reload()
        assert shown(page) == moment


@pytest.mark.parametrize("name", ["explain", "explain game", "explain log", "stored explain", "why", "stored why"])
def test_a_caption_gives_the_gap_between_the_lines_drawn(name, opened):
    page = opened(name)
    for tab in page.locator("nav a").all() or [None]:
        if tab:
            tab.click()
        cards = page.locator(".card:has(.gap):visible").all()
        assert cards
        for card in cards:
            one, other = card.locator(".chart").evaluate(LINE_ENDS)
            caption = card.locator(".gap").inner_text()
            drawn = [one] if caption.startswith("Both") else [one, other, abs(one - other)]
            assert numbers(caption) == pytest.approx(drawn, rel=0.006, abs=1e-4)
            assert not caption.startswith("Both") or other == pytest.approx(one, abs=1e-4)


def test_a_gap_that_contradicts_the_mean_effect_is_called_out(result_of):
    result = result_of("explain")
    episode = result.episodes[0]
    moment = replace(episode.moments[0], kind="helpful", effect=1.0)
    for reward, is_contrary in ((-99, False), (99, True)):
        future = replace(moment.future, rewards=np.full(5, reward), frames=None)
        changed = replace(episode, moments=[replace(moment, future=future)])
        assert ("the other way" in replace(result, episodes=[changed], anatomy=None)._page()) == is_contrary


@pytest.mark.parametrize("name", ["diagnose", "diagnose log", "diff game", "diff hostile"])
def test_the_returns_that_a_story_names_are_where_its_lines_end(name, opened):
    article = opened(name).locator("article:visible")
    article.locator("select").select_option("return so far")
    if name.startswith("diff"):
        told = numbers(" ".join(article.locator(".run b").all_inner_texts()))
    else:
        told = numbers(re.search(rf"return of {NUMBER} becomes {NUMBER}", article.inner_text())[0])
    assert article.locator(".chart").evaluate(LINE_ENDS) == pytest.approx(told, abs=1e-3)


@pytest.mark.parametrize(
    ("counts", "ending"),
    [
        ((5, 6), "0.1 (5 of 10 episodes), which may be chance. No level tried shows a significant rise."),
        ((5, 7), "0.1 (5 of 10 episodes), which may be chance. No level tried shows a significant rise. It mostly"),
        ((5, 10), "0.1 (5 of 10 episodes), which may be chance. The rise is significant at action noise 0.2 (10 of 10"),
        ((10, 10), "0.1 (10 of 10 episodes)."),
    ],
)
def test_a_sweep_tells_a_rise_in_failures_from_chance(result_of, counts, ending):
    swept = result_of("sweep")
    usual, *cells = (
        replace(swept.curves[0], values={"action_noise": level}, failing_seeds=list(range(count)))
        for level, count in zip((0.0, 0.1, 0.2), (4, *counts), strict=True)
    )
    assert sweep._limit(cells, usual, swept.settings).startswith(f"It first fails more often at action noise {ending}")


def test_a_flag_is_kept_on_one_line_and_other_text_stays_text():
    assert links.linked("Try --time <b>.", {}) == 'Try <span class="flag">--time</span> &lt;b&gt;.'


def test_the_sweep_names_the_first_level_that_fails_and_its_plot_counts_the_same(opened, result_of):
    calm, some, most = (cell for cell in result_of("sweep").curves if "action_noise" in cell.values)
    counts = [len(cell.failing_seeds) for cell in (some, most)]
    assert not calm.failing_seeds and 0 < counts[0] < 5
    page = opened("sweep")
    assert f"first fails at action noise 0.3 ({counts[0]} of 10 episodes)" in page.locator("#findings").inner_text()
    svg = base64.b64decode(page.locator("#curves img").first.get_attribute("src").partition(",")[2]).decode()
    assert re.findall(r">(\d+)</text>", svg) == list(map(str, counts))


def test_compare_gives_the_share_of_steps_that_each_attack_really_took(opened, result_of):
    ratios = [own.ratio for scores in result_of("stored compare").methods.values() for own in scores.attack.values()]
    told = re.findall(rf"on ({NUMBER})% of steps", opened("stored compare").locator("#tests").inner_text())
    assert np.divide(numbers(" ".join(told)), 100) == pytest.approx(ratios, abs=0.005)


def test_a_click_on_the_timeline_holds_its_step_and_back_returns_to_it(opened, pendulum_result):
    page = opened("explain")
    episode = pendulum_result.episodes[0]
    page.get_by_role("link", name="Episode 0 return").click()
    chart = page.locator("article:visible .chart").first
    zero, fifty = (float(tick.get_attribute("x")) for tick in chart.locator("text.step").all()[:2])
    at = zero + (fifty - zero) * 20 / 50
    chart.click(position={"x": at, "y": 60})
    chart.hover(position={"x": at + 100, "y": 60})
    assert shown(page) == (0, 20)
    values = readout(page)
    assert numbers(values["importance"]) == pytest.approx([episode.importance[20]], rel=0.01)
    assert numbers(values["angular velocity"]) == pytest.approx([episode.observations[20, 2]], rel=0.01)
    picture = page.locator("article:visible .run img").first.get_attribute("src")

    page.locator("article:visible .strip a").last.click()
    assert shown(page) == (0, 200)
    assert page.locator("article:visible .run img").first.get_attribute("src") == frame(episode, 200) != picture
    for leaves_the_page in (False, True):
        if leaves_the_page:
            page.goto("about:blank")
        page.go_back()
        assert shown(page) == (0, 20)
        assert page.locator("article:visible .run img").first.get_attribute("src") == picture


def test_the_film_strip_keeps_the_last_frame_beside_a_moment_there(opened, pendulum_result):
    episode = pendulum_result.episodes[0]
    late = replace(episode.moments[0], step=int(episode.frames.steps[-2]), future=None)
    page = opened(replace(pendulum_result, episodes=[replace(episode, moments=[late])], anatomy=None))
    assert [numbers(text)[-1] for text in page.locator(".strip a").all_inner_texts()[-2:]] == [late.step, 200]


@pytest.mark.parametrize("name", ["explain", "why"])
def test_two_futures_start_alike_and_play_to_their_end(name, opened):
    page = opened(name)
    card = page.locator(".card:has(.gap):visible").first
    slider = card.locator("input")

    def pictures():
        return card.locator(".run img").evaluate_all("images => images.map(image => image.src)")

    slider.fill(slider.get_attribute("min"))
    assert len(set(pictures())) == 1
    slider.fill(str(int(slider.get_attribute("min")) + 3))
    assert len(set(pictures())) == 2
    slider.fill(str(int(slider.get_attribute("max")) - 1))
    card.get_by_role("button", name="Play").click()
    card.get_by_role("button", name="Pause").wait_for(state="detached")
    assert slider.input_value() == slider.get_attribute("max")


def test_a_future_has_frames_enough_to_play(pendulum_result):
    for episode in pendulum_result.episodes:
        counts = [len(moment.future.frames.steps) for moment in episode.moments if len(moment.future.rewards) > 40]
        assert min(counts) >= 12 and max(counts) >= 32


def test_a_game_shows_whose_turn_it_is_each_move_once_played_and_who_won(opened, result_of):
    page = opened("explain game")
    for tab, episode in zip(page.locator("nav a").all(), result_of("explain game").episodes, strict=True):
        outcome = {1: "the agent won", 0: "a draw", -1: "the agent lost"}[episode.return_]
        tab.click()
        article = page.locator("article:visible")
        moves = [turn.move for turn in episode.frames.turns if turn.own]
        for step in (0, episode.length - 1):
            article.locator(".turns a:not(.others)").nth(step).click()
            assert article.locator(".when").first.inner_text() == f"step {step}: the agent's turn"
            assert article.locator(".after").inner_text().startswith(f"After its {moves[step]}")
            assert article.locator(".after img").get_attribute("src") == frame(episode, step + 1)
        assert article.locator(".after").inner_text().endswith(outcome) and outcome in tab.inner_text()


def test_a_draw_is_counted_as_neither_a_win_nor_a_failure():
    result = whyrl.check(reports.task("tic-tac-toe-weak"), episodes=30)
    returns = [episode.return_ for episode in result.episodes]
    assert result.failure.endings == {"ended in a loss": returns.count(-1)}
    others = {"ended in a win": returns.count(1), "ended in a draw": returns.count(0)}
    assert result.failure.other_endings == others


def test_the_readout_holds_an_entry_that_the_page_names_however_late_it_comes(opened, pendulum_result):
    names = [f"entry {i}" for i in range(30)]
    episodes = [replace(own, observations=np.tile(np.arange(30.0), (200, 1))) for own in pendulum_result.episodes]
    anatomy = replace(pendulum_result.anatomy, drivers=[replace(pendulum_result.anatomy.drivers[0], name=names[27])])
    subject = replace(pendulum_result.subject, observation_names=names)
    page = opened(replace(pendulum_result, subject=subject, episodes=episodes, anatomy=replace(anatomy, map=None)))
    assert readout(page)["entry 27"] == "27" and "entry 26" not in readout(page)


def test_the_page_opens_on_the_headline_however_late_its_episode_comes(opened):
    result = reports.result("explain unchecked")
    episodes = [replace(result.episodes[0], seed=seed) for seed in range(15)]
    page = opened(replace(result, episodes=episodes, findings=["Importance is highest at step 11 of episode 14."]))
    assert shown(page) == (14, 11) and page.locator("nav a").count() == 13 and page.locator("tr").count() == 16


def test_a_page_works_in_a_notebooks_frame(opened, tmp_path):
    page = opened("check")
    (tmp_path / "report.html").write_text(reports.result("diagnose hostile")._repr_html_())
    page.goto((tmp_path / "report.html").as_uri())
    inner = page.frame_locator("iframe")
    inner.locator("#findings").get_by_role("link", name="step 7").click()
    assert inner.locator(".when").first.inner_text() == "step 7"


@pytest.mark.parametrize("status", ["better", "inconclusive"])
def test_the_page_names_a_driver_only_of_a_score_that_was_borne_out(status, opened, pendulum_result):
    result = replace(pendulum_result, verdict=replace(pendulum_result.verdict, status=status))
    section = opened(result).locator("#anatomy")
    assert section.locator("b").all_inner_texts() == ([result.anatomy.drivers[0].name] if status == "better" else [])
    assert section.locator("img").count() == 2


def test_without_a_renderer_the_page_works_and_users_text_stays_text(opened):
    def agent(observation):
        return 1

    agent.__name__ = HOSTILE
    result = whyrl.explain(whyrl.load(agent, reports.Hostile), "statemask", episodes=1, budget=3000)
    page = opened(result)
    assert HOSTILE in page.locator(".subject").inner_text()
    assert list(readout(page))[-1] == HOSTILE
    assert page.locator(".player img").count() == 0
    assert "no rgb_array render mode" in page.locator("#findings").inner_text()
    assert page.get_by_text("Training the mask").is_visible()
    assert "<img src=x" not in result._repr_html_()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("diagnose hostile", "<i>go</i> instead of <b>wait</b> at step 7"),
        ("diff hostile", "step 7: the new agent plays <b>wait</b> where the old one plays <i>go</i>"),
        ("why", HOSTILE),
    ],
)
def test_names_stay_text_in_linked_findings(name, text, opened):
    page = opened(name)
    assert text in page.locator("#findings").inner_text()
    assert page.locator("#findings :is(b, i, img)").count() == 0
    assert page.locator("article:visible polyline").count() == 2


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("stored explain", {"statemask (explainer)", "blinded", "importance", "moment"}),
        ("repair", {"table (strategy)", "plain (strategy)", "position (explainer)", "control", "worst tenth"}),
        ("why", {"adversary", "reward component", "side signal"}),
        ("diagnose", {"rescue", "override", "last chance"}),
    ],
)
def test_a_page_explains_the_terms_that_it_uses_and_no_others(name, terms, opened):
    explained = set(opened(name).locator("#terms dt").all_inner_texts())
    assert terms <= explained and not explained & {"gate", "nominal", "rice (strategy)"}


def test_the_check_page_lists_the_episodes(opened):
    cells = opened("check").locator("tr").last.locator("td").all_inner_texts()
    assert cells == ["1", "0", "20", "terminated", "yes"]


def test_the_diagnose_page_plays_both_runs_over_any_plot(opened, result_of):
    page = opened("diagnose")
    article = page.locator("article:visible")
    article.locator("select").select_option("pole angle")
    before = article.locator("polyline.good").get_attribute("points")
    article.locator("select").select_option("return so far")
    assert article.locator("polyline.good").get_attribute("points") != before
    article.locator("input").fill("14")
    assert article.locator(".good .when").inner_text() == "step 14, the end: no failure"
    assert article.locator(".bad img").get_attribute("src") != article.locator(".good img").get_attribute("src")
    [failure] = [own for own in result_of("diagnose").failures if own.seed == shown(page)[0]]
    assert numbers(readout(page)["pole angle"]) == pytest.approx([failure.playback.observations[-1, 2]], rel=0.01)
    page.locator("nav a").last.click()
    assert page.locator("article").last.is_visible() and not page.locator("article").first.is_visible()


@pytest.mark.parametrize("finished", [True, False])
def test_the_page_says_when_a_later_chance_may_have_been_missed(finished):
    result = reports.result("diagnose hostile")
    (failure,) = result.failures
    result = replace(result, failures=[replace(failure, search=replace(failure.search, finished=finished))])
    assert ("a later rescue may exist" in result._page()) != finished


def printed(file, kind):
    found = re.findall(rf'<code class="{kind}">(.*?)</code>', file.read_text(), re.DOTALL)
    return list(dict.fromkeys(map(html.unescape, found)))


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.thorough
def test_every_command_that_a_page_prints_runs_and_meets_the_same_failures(name, file_of, whyrl_command, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("whyrl._core.workflows.diagnose.film_failures", lambda _, failures: (failures, None))
    lines = printed(file_of(name), "command")
    assert lines or name in ("explain", "explain unchecked", "diagnose log", "why") or name.startswith("stored")
    for line in lines:
        if line.startswith("whyrl."):
            small = SimpleNamespace(diagnose=partial(whyrl.diagnose, budget=3000))
            again = eval(line, {"whyrl": small, "task": reports.task("hostile")})
        else:
            # A real shell splits the line, so that what it would expand is caught.
            split = subprocess.run(["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=True)
            assert split.stdout.split("\0")[:-1] == shlex.split(line)
            assert whyrl_command(f"{line.removeprefix('whyrl ')} --budget 4000 --out again")[0] == 0
            again = whyrl.read("again")
        named = [int(word) for word in re.search(r"(?:seeds|episodes)\W+([\d, ]*\d)", line)[1].split(",")]
        if " explain " in line:
            assert [episode.seed for episode in again.episodes] == named
        else:
            assert len(again.failure.seeds) == again.failure.episodes == len(named)


@pytest.mark.parametrize("name", ["diagnose", "diagnose hostile", "diagnose log"])
def test_the_code_that_a_page_prints_replays_the_rescue(name, file_of, monkeypatch, capsys):
    monkeypatch.chdir(file_of(name).parent)
    snippets = printed(file_of(name), "replay")
    assert snippets
    for code in snippets:
        own = {"diagnose hostile": reports.Hostile, "diagnose log": reports.recording.cartpole}.get(name)
        assert ("env = ..." in code) == ("in place of the dots" in file_of(name).read_text()) == bool(own)
        exec(code.replace("env = ...", "env = own()"), {"own": own})
        assert float(capsys.readouterr().out) == float(code.rpartition("# ")[2])


def test_a_command_keeps_the_threshold_that_was_inferred_from_all_episodes(pendulum_result):
    failure = pendulum_result.failure
    rule = shlex.split(commands.for_episodes("diagnose", pendulum_result.subject, [1], failure))[-1]
    assert float(rule.removeprefix("return<")) == pytest.approx(numbers(failure.rule)[0], abs=0.5)


def test_every_failing_seed_is_listed():
    result = reports.result("check")
    page = replace(result, failure=replace(result.failure, seeds=list(range(300))))._page()
    assert ", ".join(map(str, range(300))) in page and "--seeds 0,1,2,3,4,5,6,7,8,9 " in page


def test_a_link_is_made_only_to_what_the_page_shows():
    sentence = "In episode 4 it is not the agent's at steps 3, 7–9 and 50, which is 2 in 3."
    assert re.findall(r'step=(\d+)">(.*?)<', links.linked(sentence, {4: range(20)})) == [("3", "steps 3"), ("7", "7–9")]
    assert "<a" not in links.linked(sentence, {5: range(99)})


def test_a_sentence_keeps_one_sign(pendulum_result):
    changes = {"parts": {"forward": -19.0, "control": 3.6}, "signals": {"crashed": 0.99, "idle": 0.0}}
    moment = replace(pendulum_result.episodes[0].moments[0], kind="harmful", effect=-15.4, low=-20, high=-10, **changes)
    assert "raise the return by 15.4 (95% interval 10 to 20)" in explain_findings.effect(
        pendulum_result.settings, moment
    )
    assert explain_findings.stakes(moment) == (
        "Of the reward, the forward component rises by 19 and the control component falls by 3.6. "
        "Among the side signals, on average crashed falls."
    )


def test_nothing_reads_as_none_or_all_unless_it_is():
    assert [words.percent(share) for share in (0, 4e-5, 0.004, 0.998, 1)] == ["0%", "0.004%", "0.4%", "99.8%", "100%"]
    assert (paired.points(2e-4), words.vector([2e-4, 0])) == ("+0.02", "(0.0002, 0)")


def test_training_is_held_against_random_actions():
    result = whyrl.train("Pendulum-v1", steps=200, episodes=2, width=8, max_steps=10)
    assert len(result.random_returns) == 2 and result.random_returns != result.runs[0].returns
    assert f"random actions score {words.number(np.mean(result.random_returns))} on the same" in result.findings[1]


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
@pytest.mark.thorough
def test_frames_are_shown_only_if_they_are_true(env, reason):
    result = whyrl.explain(whyrl.load(toys.always_one, env), episodes=1, budget=5000)
    [episode] = result.episodes
    assert bool(episode.frames) == bool(episode.moments[0].future.frames) == (reason is None)
    assert reason is None or reason in result.warnings[-1]


def test_two_things_that_differ_never_read_the_same(pendulum_result):
    assert words.change(10000.36, 10000.4) == "10,000.360 becomes 10,000.400"
    assert words.change(321, 500) == "321 becomes 500"
    subject = replace(pendulum_result.subject, action_entries=[])
    assert words.two_actions(subject, np.zeros(12), -np.eye(12)[10]) == [
        f"(…, entry [10] {own}, …)" for own in ("0", "−1")
    ]


@pytest.mark.parametrize(("level", "in_shell"), [(5, True), ("8x8", True), ("5", False), (None, False), ([1], False)])
def test_a_shell_command_is_printed_only_for_values_that_its_flags_give_back(level, in_shell, pendulum_result):
    subject = replace(pendulum_result.subject, conditions={"axes": {"size": level}})
    assert commands.for_episodes("diagnose", subject, [0]).startswith("whyrl diagnose") == in_shell


def test_a_printed_threshold_still_fails_every_failure(pendulum_result):
    failure = replace(pendulum_result.failure, threshold=np.nextafter(-200, 0))
    assert "return<-199.999'" in commands.for_episodes("diagnose", pendulum_result.subject, [0], failure)
