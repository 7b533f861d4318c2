import csv
import json

import numpy as np
import pytest

import gmjax
from tests.toy import probabilities, weigher

SIZES = gmjax.Sizes(states=40, untrained=1)
FILE = """
import gmjax

POWER = 1

def entropy(agent, bank):
    return {"nats": agent.policy(bank.observations()).entropy() ** POWER}

question = gmjax.Question("entropy", entropy, "How undecided is it?")
"""


def written(text):
    names = {}
    exec(text, names)
    return names["question"]


def test_a_question_of_one_s_own_is_in_every_file(corridor, tmp_path):
    agents = {"mild": weigher(1, 0), "keen": weigher(2, 0)}
    result = gmjax.diagnose(corridor, agents, questions=[written(FILE)], sizes=SIZES)
    page = result.save(tmp_path).read_text("utf-8")
    stored = json.loads((tmp_path / "results.json").read_bytes())
    expected = [-(p * np.log(p)).sum() for p in probabilities([1, 2])]
    assert [x["name"] for x in stored["agents"]] == ["mild", "keen"]
    assert [x["entropy"]["nats"]["value"] for x in stored["agents"]] == pytest.approx(expected)
    assert stored["cohorts"]["agents"]["entropy"]["nats"]["value"] == pytest.approx(
        np.mean(expected)
    )
    for name in ("states.csv", "estimates.csv"):
        with (tmp_path / name).open(encoding="utf-8") as file:
            first = next(row for row in csv.DictReader(file) if row["question"] == "entropy")
        assert (first["measure"], float(first["value"])) == ("nats", pytest.approx(expected[0]))
    assert "How undecided is it?" in page


def test_a_kept_answer_serves_only_the_same_code_and_constants(corridor, tmp_path, capsys):
    def nats(text):
        options = {"questions": written(text), "sizes": SIZES, "resume": tmp_path}
        record = gmjax.diagnose(corridor, weigher(1, 0), **options).results["agents"][0]
        return record["entropy"]["nats"]["value"], "kept from before" in capsys.readouterr().err

    first, _ = nats(FILE)
    assert nats(f"# a remark\n{FILE}") == (first, True)
    assert nats(FILE.replace("POWER = 1", "POWER = 2")) == (pytest.approx(first**2), False)
    assert nats(FILE.replace("** POWER", "+ POWER")) == (pytest.approx(first + 1), False)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda agent, bank: np.zeros(len(bank)), "arrays by name"),
        (lambda agent, bank: {"x": np.zeros(3)}, "one number for each of 40 states"),
        (lambda agent, bank: {"x": np.full(len(bank), np.inf)}, "infinite"),
        (lambda agent, bank: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_answer_is_refused(corridor, ask, cause):
    with pytest.raises(gmjax.InputError, match=cause):
        gmjax.diagnose(corridor, weigher(1, 0), questions=gmjax.Question("q", ask), sizes=SIZES)
    with pytest.raises(gmjax.InputError, match="taken"):
        gmjax.Question("verdict", ask)
