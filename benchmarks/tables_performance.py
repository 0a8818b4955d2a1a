"""The rows of docs/performance.md."""

from common import Rows, agent, results


def rollouts() -> Rows:
    speed = results("speed")
    yield ["Work", "whyrl", "Baseline", "Ratio"]
    for label, case in (
        ("Branches, CartPole", "rollouts/ppo/CartPole-v1_1"),
        ("Branches, Pendulum", "rollouts/ppo/Pendulum-v1_1"),
        ("`statemask-forward`, CartPole", "mask/CartPole"),
    ):
        row = speed[case]
        yield [
            label,
            f"{row['ours']:,.0f}",
            f"{row['baseline']:,.0f}",
            f"{row['ours'] / row['baseline']:,.0f}×",
        ]


def simulators() -> Rows:
    yield ["Task", "whyrl", "The first release", "Ratio", "The limit", "Share of it"]
    for case, row in results("speed").items():
        kind, _, name = case.partition("/")
        if kind == "simulators":
            limits = {label: row[key] for key, label in (("limit", ""), ("env.step", " (`env.step`)")) if key in row}
            yield [
                name,
                f"{row['ours']:,.0f}",
                f"{row['release']:,.0f}",
                f"{row['ours'] / row['release']:.2f}×",
                "; ".join(f"{rate:,.0f}{label}" for label, rate in limits.items()),
                "; ".join(f"{row['ours'] / rate:.0%}" for rate in limits.values()),
            ]


def masks() -> Rows:
    row = results("speed")["mask/CartPole"]
    yield ["Mask", "Training", "Steps blinded", "Mean return"]
    for label, mask in (("whyrl's", row["our_mask"]), ("The baseline's", row["baseline_mask"])):
        yield [label, f"{mask['seconds']:.0f} s", f"{mask['blinded']:.0%}", f"{mask['return']:.0f}"]


def search() -> Rows:
    yield ["Seed", "Search", "Simulator steps", "Total effect of the top steps"]
    for seed, case in ((0, "search/Hopper"), (101, "search/Hopper/101")):
        row = results("speed")[case]
        yield [seed, "Every step alike", f"{row['baseline_steps']:,.0f}", f"{row['baseline']:,.0f}"]
        steps, effect = row["our_steps"] / row["baseline_steps"], row["ours"] / row["baseline"]
        yield [
            seed,
            "`branch`",
            f"{row['our_steps']:,.0f} ({steps:.0%})",
            f"{row['ours']:,.0f} ({effect:.0%})",
        ]


def updates() -> Rows:
    small, large = (results("speed")[f"updates/{width}"] for width in (64, 256))
    yield ["Update", "whyrl", "Baseline", "Its time", "Ratio"]
    for label, ours, baseline, theirs in (
        ("64-64, batch 64", small["ours"], "A plain autograd loop", small["plain"]),
        ("Five seeds side by side, a seed", small["five_seeds"], "The same", small["plain"]),
        ("64-64, batch 64", small["ours"], "Stable-Baselines3's DDPG", small["sb3"]),
    ):
        yield [label, f"{ours:.2f}", baseline, f"{theirs:.2f}", f"{theirs / ours:.1f}× as fast"]
    ours, theirs = large["ours"], large["products"]
    products = "Its matrix products alone", f"{theirs:.2f}", f"{ours / theirs:.2f}× as long"
    yield ["256-256, batch 128", f"{ours:.2f}", *products]


def scale() -> Rows:
    cases = results("scale")
    yield ["Agent", "Ten times the", "Time", "Peak memory", "Report", "It opens in"]
    for case, row in sorted(cases.items(), key=lambda entry: (entry[0].partition("/")[0], "base" not in entry[0])):
        if case != "help":
            name, grown = case.split("/")
            growth = "" if grown == "base" else f" ({row['seconds'] / cases[f'{name}/base']['seconds']:.1f}×)"
            sizes = f"{row['peak_mb']:,.0f} MB", f"{row['report_mb']:.1f} MB", f"{row['opening_seconds']:.1f} s"
            yield [agent(name), grown.replace("base", ""), f"{row['seconds']:.0f} s{growth}", *sizes]


def start_up() -> Rows:
    yield ["Command", "Median of 21 runs"]
    yield ["`whyrl --help`", f"{results('scale')['help']:.2f} s"]
