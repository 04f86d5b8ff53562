"""Prints the tables of a results.json that compare.py wrote, and draws its chart beside it."""

import json
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from contender import Result
from engines import ENGINES

# The results of one workload at one number of threads, by engine.
Race = dict[str, Result]


def figure(value: float) -> str:
    """At least three digits."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def latency(result: Result) -> str:
    median = statistics.median(result.seconds)
    if len(result.seconds) < 2:
        return figure(1e6 * median)
    low, _, high = statistics.quantiles(result.seconds, method="inclusive")
    return f"{figure(1e6 * median)} ±{(high - low) / 2 / median:.0%}"


def speed_up(race: Race, ours: str, theirs: str) -> float | None:
    """The median over the rounds, in each of which the two ran within a moment of each other."""
    if any(it not in race or race[it].failure for it in (ours, theirs)):
        return None
    pairs = zip(race[ours].seconds, race[theirs].seconds, strict=False)
    return statistics.median(other / own for own, other in pairs)


def ratio(value: float | None) -> str:
    return "" if value is None else f"{figure(value)}x"


def over_best_peer(race: Race) -> str:
    ratios = {it: speed_up(race, "hostjit", it) for it in race if ENGINES[it].is_peer}
    found = sorted((value, name) for name, value in ratios.items() if value is not None)
    return f"**{ratio(found[0][0])}** {ENGINES[found[0][1]].title}" if found else ""


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [heading, ["---", *["--:"] * (len(heading) - 1)], *rows]:
        print("|", " | ".join(map(str, row)), "|")


def print_by_engine(title: str, races: Sequence[Race], cell: Callable[[Result], str]) -> None:
    print(f"\n{title}\n")
    engines = [it for it in ENGINES if any(it in race for race in races)]

    def shown(result: Result | None) -> str:
        return "" if result is None else "cannot" if result.failure else cell(result)

    print_table(
        ["workload", "threads", *(ENGINES[it].title for it in engines)],
        ([*label(race), *(shown(race.get(it)) for it in engines)] for race in races),
    )


def label(race: Race) -> tuple[str, int]:
    first = next(iter(race.values()))
    return first.workload, first.threads


def print_tables(races: Sequence[Race]) -> None:
    print("\nSpeed-ups\n")
    pairs = {
        "over eager": ("hostjit", "eager"),
        "over Inductor": ("hostjit", "inductor"),
        "backend over Inductor": ("backend", "inductor"),
        "both frozen": ("backend_frozen", "inductor_frozen"),
        "over static sizes": ("hostjit", "static"),
    }
    print_table(
        ["workload", "threads", "over the best peer", *pairs],
        (
            [*label(it), over_best_peer(it), *(ratio(speed_up(it, *two)) for two in pairs.values())]
            for it in races
        ),
    )
    print_by_engine("Microseconds a call, ± half the interquartile range", races, latency)
    fewest = [it for it in races if label(it)[1] == min(label(race)[1] for race in races)]
    print_by_engine(
        "Seconds from graph to code + seconds of tracing, from cold",
        fewest,
        lambda it: f"{it.compile_seconds:.2f} + {it.tracing_seconds:.1f}",
    )
    print_by_engine("Peak MiB", fewest, lambda it: f"{it.peak_bytes / 2**20:,.0f}")
    failures = {
        f"- {ENGINES[it.engine].title} cannot run `{it.workload}`: {it.failure}": None
        for race in races
        for it in race.values()
        if it.failure
    }
    print("", *failures, sep="\n")


def draw_chart(races: Sequence[Race], machine: str, path: Path) -> None:
    from matplotlib.figure import Figure

    counts = sorted({label(it)[1] for it in races})
    names = list(dict.fromkeys(label(it)[0] for it in races))
    chart = Figure(figsize=(2 + 4.5 * len(counts), 1.6 + 0.3 * len(names)), layout="constrained")
    panels = chart.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    peers = [it for it in races[0] if ENGINES[it].is_peer]
    for panel, threads in zip(panels, counts, strict=True):
        shown = [it for it in races if label(it)[1] == threads]
        for peer, marker in zip(peers, "osD^vPX", strict=False):
            ratios = [speed_up(it, "hostjit", peer) or float("nan") for it in shown]
            rows = [names.index(label(it)[0]) for it in shown]
            panel.scatter(ratios, rows, marker=marker, alpha=0.8, label=ENGINES[peer].title)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(xscale="log", title=f"{threads} thread{'s' * (threads > 1)}")
        ticks = [0.5, 1, 2, 5, 10, 20, 50, 100]
        panel.set_xticks(ticks, [f"{it}x" for it in ticks])
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    chart.suptitle(
        f"hostjit's speed-up over each peer: right of the line, it is faster ({machine})"
    )
    entries = panels[0].get_legend_handles_labels()
    chart.legend(*entries, loc="outside lower center", ncols=len(peers), frameon=False)
    chart.savefig(path, dpi=100)


def publish(path: Path) -> None:
    record = json.loads(path.read_text(encoding="utf-8-sig"))
    races: dict[tuple[str, int], Race] = {}
    for result in (Result(**it) for it in record["results"]):
        races.setdefault((result.workload, result.threads), {})[result.engine] = result
    machine = record["machine"]
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    print_tables(list(races.values()))
    if any(map(over_best_peer, races.values())):
        chart = path.with_name("speed.png")
        draw_chart(list(races.values()), machine.get("GPU", machine["processor"]), chart)
        print(f"\nThe chart is in {chart}, and every round in {path}.")


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
