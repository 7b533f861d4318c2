import json
import re

import pytest

import gmjax
from gmjax.cli import main
from gmjax.results import Measure
from gmjax.results.keys import as_design
from tests.report.pages import estimate, rows


@pytest.fixture
def stored(pytestconfig):
    return str(pytestconfig.rootpath / "tests" / "formats" / "version-1")


def test_the_table_holds_each_headline_with_its_interval_and_unit(results, stored):
    pandas = pytest.importorskip("pandas")
    found = {"maze": gmjax.Diagnosis(results), "corridor": gmjax.Diagnosis.load(stored)}
    table = pandas.DataFrame(gmjax.compare(found | {"corridor": stored}))
    values = table.pivot(index="measure", columns="label", values="value")
    for label, result in found.items():
        measured = {name: x for name, x in result.headline.items() if x is not None}
        assert len(measured) > 8 and values[label][list(measured)].to_dict() == measured
    kl = table.set_index(["label", "measure"]).loc["corridor", "kl"]
    stated = found["corridor"].results["agents"][0]["edits"]["goal-across"]["kl"]
    assert kl[list(stated)].to_dict() == stated
    assert (kl.unit, kl.condition) == ("nats", "goal edit goal-across")


def test_units_are_never_mixed_and_own_measures_come_along(results, stored):
    results["design"] |= {"step_unit": "mm"}
    measures = {"h": as_design(Measure("entropy", unit="bits"))}
    results["design"]["questions"] = {"doubt": {"title": "", "measures": measures}}
    results["controls"][0]["doubt"] = {"h": estimate(2, 1, 3)}
    text = repr(gmjax.compare({"a": gmjax.Diagnosis(results), "b": stored}, "controls"))
    assert re.search(r"signed_follow \(mm\) .*\] +n/a", text)
    assert re.search(r"signed_follow \(probability\) +n/a +\d", text)
    assert re.search(r"doubt.h \(bits\) +2.00 \[1.00, 3.00\]", text) and "ratio" not in text


def test_labels_stay_text_in_every_format(lone, tmp_path):
    label = r"=\input{x} & 5%_$#^~<"
    lone["agents"][0]["edits"]["shape-swap"]["kl"] = estimate(1.2e-05, 0, 1.5e3)
    compared = gmjax.compare({label: gmjax.Diagnosis(lone)})
    assert {row["label"] for row in rows(compared.save(tmp_path).read_text())} == {f"'{label}"}
    lines = (tmp_path / "comparison.tex").read_text().splitlines()
    assert lines[3] == (
        r"{measure} & {=\textbackslash{}input\{x\} \& 5\%\_\$\#"
        r"\textasciicircum{}\textasciitilde{}\textless{}} \\"
    )
    assert r"{kl (nats)} & $1.2 \times 10^{-5}\ [0.00, 1.5 \times 10^{3}]$ \\" in lines
    (dots,) = (x for x in compared.figure().axes[0].lines if x.get_label() == "agents")
    assert list(dots.get_xdata()) == [compared[0]["value"]]


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["compare", *map(str, arguments)])
    return ended.value.code, *capsys.readouterr()


def test_the_command(results_file, stored, tmp_path, capsys):
    arguments = [results_file, stored, "--label", "a", "--label", "b", "--out", tmp_path]
    status, out, _ = run(capsys, *arguments)
    assert status == 0 and out.split()[:3] == ["measure", "a", "b"]
    assert {x.name for x in tmp_path.iterdir()} == {
        f"comparison.{x}" for x in ("csv", "tex", "svg")
    }
    assert "exists" in run(capsys, *arguments)[2]
    assert json.loads(run(capsys, stored, "--json")[1]) == gmjax.compare({stored: stored})
    for wrong, cause in (
        ([stored, stored], "given twice"),
        ([stored, "--label", "a", "--label", "b"], "one --label for each"),
        ([tmp_path], "Cannot read results"),
        ([stored, "--cohort", "all"], "cohort"),
    ):
        status, _, error = run(capsys, *wrong)
        assert status == 2 and cause in error and error.count("\n") == 1


@pytest.mark.parametrize("wrong", [{}, ["a"], {"a": 3}, {1: "a", "1": "b"}])
def test_what_is_not_diagnoses_by_label_is_refused(wrong):
    with pytest.raises(gmjax.InputError):
        gmjax.compare(wrong)
