"""Writes the reproduction's page and figure from the stored diagnoses."""

import string
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import gmjax
from experiments import paper_rules
from experiments.claims import OUTCOMES, Claim, Finding, by_rule, judge, read_claims
from experiments.paper_rules import Ruling
from experiments.paper_sizes import are_the_papers
from experiments.reproduce import SOURCES, read
from gmjax.cli.names import PAPER_ENVIRONMENTS, SCALES
from gmjax.report.charts.parts import MARKS
from gmjax.report.charts.plots import drawing
from gmjax.report.charts.shapes import INK
from gmjax.results import Results, interval
from gmjax.runtime import files

Rows = list[tuple[Claim, Finding]]

_MAIN = {
    "rule:depth": "Depth by the paper's rule",
    "verdict:type": "Type",
    "rule:steering": "Steering by the paper's rule",
    "rule:rewiring/pre": "Rewiring by the paper's rule",
}
_REWIRING = (
    "From `pre`",
    "From `fc`",
    "The method works",
    "Normalised recovery",
    "Linear readouts, where needed: GM, random trunk",
)


def stored(results: Path, trained: bool, sources: Sequence[str] = SOURCES) -> dict[str, Results]:
    """Each environment's diagnosis: of the cohorts trained anew, or else from the last source."""
    found = {}
    for source in ["trained"] if trained else sources:
        for env in PAPER_ENVIRONMENTS:
            if (path := results / source / f"{env}.json.gz").exists():
                found[env] = read(path)
                scale = "paper" if trained else source if source in SCALES else "small"
                if found[env]["scale"] != scale:
                    raise gmjax.InputError(f"{path} holds results at {found[env]['scale']} scale.")
    return found


def findings(found: dict[str, Results]) -> Rows:
    return [(claim, judge(claim, found.get(claim.environment))) for claim in read_claims()]


def name(trained: bool) -> str:
    return "reproduction-trained" if trained else "reproduction"


def page(found: dict[str, Results], trained: bool, plain_maze: Results | None = None) -> str:
    """`plain_maze` stands beside a Maze with a faint cheese, and is not counted."""
    rows = findings(found)
    names = dict.fromkeys(claim.environment for claim, _ in rows)
    groups = {x: [row for row in rows if row[0].environment == x] for x in names}
    counts = [[f"[{x}](#{x})", *_setup(found.get(x)), *_counts(own)] for x, own in groups.items()]
    main = [_main_row(x, own, found.get(x)) for x, own in groups.items()]
    if plain_maze and plain_maze != found["maze"]:
        main[0][0] = "maze, faint cheese"
        main.append(_main_row("maze, full contrast (not counted)", groups["maze"], plain_maze))
    setup = ["Environment", "Scale", "GM agents, controls", "Sizes", "Step caps", "gmjax"]
    header = ["Claim", "Source", "The paper", "Ours", "Outcome"]
    return string.Template(_template("reproduction")).substitute(
        flag=" --train" * trained,
        agents="agents trained by its recipe" if trained else "our cohorts",
        figure=f"{name(trained)}.png",
        main=_table(
            ["Environment", *_MAIN.values(), "Our depth", "Our repair"],
            main,
        ),
        rewiring=_table(
            ["Environment", *_REWIRING],
            (_rewiring_row(x, own, found.get(x)) for x, own in groups.items()),
        ),
        summary=_table(
            [*setup, "Holds (firmly)", "Differs (firmly)", "Not measured"],
            [*counts, ["All", *_setup(None), *_counts(rows)]],
        ),
        tables="\n\n".join(
            f"### {x}\n\n<details><summary>{len(own)} claims</summary>\n\n"
            f"{_table(header, (_cells(*row) for row in own))}\n\n</details>"
            for x, own in groups.items()
        ),
        departures=_template("departures-trained" if trained else "departures-shipped").rstrip(),
    )


def write(results: Path, trained: bool, docs: Path) -> Path:
    found = stored(results, trained)
    plain_maze = stored(results, trained, SCALES).get("maze")
    scales = [x for x in SCALES if any(each["scale"] == x for each in found.values())]
    with files.atomic_file(docs / "images" / f"{name(trained)}.png") as draft:
        _plot(findings(found), " or ".join(scales), draft)
    files.write_text(path := docs / f"{name(trained)}.md", page(found, trained, plain_maze))
    return path


def _template(name: str) -> str:
    return (Path(__file__).parent / "templates" / f"{name}.md").read_text("utf-8")


def _beside_paper(rows: Rows, measure: str, ours: Ruling | None) -> str:
    (paper,) = (claim.paper for claim, _ in rows if claim.measure == measure)
    if ours is None:
        return f"no agents ({paper})"
    doubt = "?" * (paper in ours.possible and len(ours.possible) > 1)
    return f"**{paper}**{doubt}" if ours.name == paper else f"{ours.name}{doubt} ({paper})"


def _main_row(environment: str, rows: Rows, results: Results | None) -> list[str]:
    def ours(who: str, path: str) -> Ruling | None:
        if results is None:
            return None
        if who == "rule":
            return by_rule(results, path)
        each = frozenset(agent["verdict"][path] for agent in results["agents"])
        return Ruling(results["verdict"][path], each)

    cells = (_beside_paper(rows, x, ours(*x.split(":"))) for x in _MAIN)
    verdicts = (results["verdict"][x] if results else "" for x in ("depth", "repair"))
    return [environment, *cells, *verdicts]


def _rewiring_row(environment: str, rows: Rows, results: Results | None) -> list[str]:
    found = {x: results and paper_rules.rewiring(results, x) for x in ("pre", "fc")}
    cells = (_beside_paper(rows, f"rule:rewiring/{x}", y and y.grade) for x, y in found.items())
    if results is None or (early := found["pre"]) is None:
        return [environment, *cells, "", "", ""]
    linear = ", ".join(f"{x:.2f}" for x in paper_rules.linear_test(results))
    works = "yes" if early.method_works else "no"
    return [environment, *cells, works, interval(early.recovery), linear]


def _setup(results: Results | None) -> list[str]:
    if results is None:
        return [""] * 5
    agents = f"{len(results['agents'])}, {len(results['controls'])}"
    rewired = results["sizes"]["max_steps"]
    caps = f"{results['sizes'].get('steered_steps', rewired)}, {rewired}"
    whole = are_the_papers(results["environment"]["name"], results["sizes"])
    sizes = "the paper's" if whole else "smaller"
    return [str(results["scale"]), agents, sizes, caps, results["gmjax_version"]]


def _counts(rows: Rows) -> list[str]:
    total = Counter(finding.outcome for _, finding in rows)
    firm = Counter(finding.outcome for _, finding in rows if finding.firm)
    return [*(f"{total[x]} ({firm[x]})" for x in OUTCOMES[:2]), str(total[OUTCOMES[2]])]


def _cells(claim: Claim, finding: Finding) -> list[str]:
    side = f"{claim.criterion} " if claim.criterion in ("above", "below") else ""
    ours = finding.ours if isinstance(finding.ours, str) else interval(finding.ours)
    outcome = finding.outcome + "?" * (not finding.firm)
    return [claim.claim, claim.source, side + claim.paper, ours, outcome]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _plot(rows: Rows, scale: str, path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(claim.environment for claim, _ in rows))
    panels = list(dict.fromkeys(claim.panel for claim, _ in reversed(rows) if claim.panel))[::-1]
    colour = MARKS["agents"][0]
    with drawing():
        figure = Figure(figsize=(10, 3.4), layout="constrained")
        plots = dict(zip(panels, figure.subplots(1, len(panels), sharey=True), strict=True))
        for claim, finding in (row for row in rows if row[0].panel):
            axes, place = plots[claim.panel], names.index(claim.environment)
            axes.plot(claim.span, [place - 0.15] * 2, "D-", color=INK, ms=3.5, label="The paper")
            if isinstance(ours := finding.ours, dict):
                shown = min(max(ours["value"], -0.03), 1.03)
                mark, label = ("o", "gmjax") if shown == ours["value"] else ("X", "off the axis")
                axes.plot(shown, place + 0.15, mark, color=colour, ms=4.5, label=label)
                if mark == "X":  # or a far miss would pass for a near one
                    offset, side = (6, "left") if shown < 0 else (-6, "right")
                    style = {"textcoords": "offset points", "ha": side, "size": 7, "color": colour}
                    axes.annotate(
                        f"{ours['value']:.2g}", (shown, place + 0.15), (offset, -7), **style
                    )
                if ours["low"] is not None:
                    axes.hlines(place + 0.15, ours["low"], ours["high"], colour, lw=1)
        for title, axes in plots.items():
            axes.set(title=title, xlim=(-0.05, 1.05), ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(range(len(names)), names)
            for place in range(0, len(names), 2):
                axes.axhspan(place - 0.5, place + 0.5, color="#f1f3f5", zorder=0)
        marks = {line.get_label(): line for axes in plots.values() for line in axes.lines}
        note = f"GM cohorts at {scale} scale. Lines: our 95% intervals, and the paper's ranges."
        figure.legend(
            marks.values(), marks, loc="outside lower center", ncols=3, title=note, frameon=False
        )
        figure.savefig(path, dpi=130)
