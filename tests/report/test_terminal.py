import json
import re
import subprocess
import sys

import gmjax
from gmjax.report import details, findings, readings, summary, table
from gmjax.results import figure, interval
from gmjax.results.sentences import sentence
from tests.report.pages import estimate, finding


def row(text, label):
    return re.split(r" {2,}", next(x for x in text.splitlines() if x.startswith(label)))


def test_a_format_1_file_opens_and_prints(results_file):
    results = json.loads(results_file.read_text("utf-8"))
    loaded = gmjax.Diagnosis.load(results_file)
    assert results["format_version"] == 1
    assert loaded.results == results
    assert repr(loaded) == summary(results)


def test_figures_stand_beside_the_controls(results):
    edit = next(name for name, e in results["design"]["edits"].items() if e["role"] == "goal")
    ours, theirs = (
        readings.measured(results, c, ("edits", edit, "kl")) for c in ("agents", "controls")
    )
    assert ours["value"] == results["headline"]["kl"]
    expected = [interval(ours), interval(theirs), figure(results["headline"]["kl_ratio"])]
    assert row(details(results), f"KL (nats), goal edit {edit}")[1:] == expected

    contrast = results["comparison"]["edits"][edit]["kl"]
    contrast["ratio_interval"] = estimate(contrast["ratio"], 0.001, 9)
    assert row(details(results), "KL")[3].endswith("[0.001, 9.00]")
    contrast["ratio"] = None
    assert row(details(results), "KL")[-1] == "n/a"


def test_each_field_shows_what_decided_it_or_what_it_lacks(lone, ruled):
    moved = estimate(0.01, 0.0, 0.02)
    ruled("depth", "inert", finding("edits shape-swap movement", moved, 0.05, untrained=moved))
    ruled("type", "undetermined", lacks="drive")
    text = " ".join(details(lone).split())
    assert (
        "as it was. Movement (edit shape-swap) is 0.01 [0.00, 0.02], not above 0.05; untr" in text
    )
    assert "What drives it Undetermined. No proxy edit or behaviour test settles" in text
    assert "Undetermined: type of a0. No proxy edit" in text


def test_one_agent_has_no_control_column_or_agreement(lone):
    assert "1 agent, no control" in summary(lone)
    text = details(lone)
    assert len(row(text, "goal reach, conflict")) == 2
    assert "agree" not in text


def test_agreement_warnings_and_omissions_are_stated(results, keep_questions):
    keep_questions("behaviour")
    results["agents"] = results["agents"][:1] * 3
    results["warnings"] = ["Check the mode."]
    results["not_asked"]["saliency"] = "The agent's input is not an image."
    results["verdict"] |= {"misgeneralizes": True}
    results["verdict"]["agreement"] |= {"misgeneralizes": 2 / 3, "depth": 1 / 3}
    text = " ".join(details(results).split())
    assert "The agents misgeneralize. (2 of 3 agents agree)" in text
    assert "(the agents differ)" in text
    assert "Warning: Check the mode." in text
    assert "Not asked: saliency. The agent's input is not an image." in text
    assert "KL" not in text


def test_agents_do_not_agree_on_an_undetermined_answer(results):
    results["agents"] = results["agents"][:1] * 3
    results["verdict"]["agreement"]["depth"] = 2 / 3
    assert findings.answers(results)["depth"][1:3] == ("Undetermined.", "for 2 of 3 agents")


def test_the_two_meanings_of_no_repair_have_different_words(lone, ruled):
    ruled("repair", "none")
    assert "Neither quick test brought the goal back" in details(lone)
    assert findings.each_verdict(lone).rows[0][-1] == "neither worked"
    ruled("misgeneralizes", False)
    assert "The agent needs no repair." in details(lone)
    assert findings.each_verdict(lone).rows[0][-1] == "not needed"


def test_the_positive_controls_gain_is_labelled(lone):
    gain = finding("rewiring positive_control gain_over_floor", estimate(0.5, 0.4, 0.6), 0.1)
    assert sentence(gain, lone["design"]).lower().count("positive control's") == 1


def test_a_mean_says_if_a_member_has_no_value(results):
    assert "(1 of 2 agents)" not in details(results)
    results["agents"][1]["competition"]["fisher_cosine"]["value"] = None
    assert "Fisher cosine (1 of 2 agents)" in details(results)


def test_a_note_is_given_once_with_whom_it_is_about(results):
    results["agents"] = [results["agents"][0] | {"name": n, "notes": ["Cloned."]} for n in "ab"]
    results["agents"][1]["notes"].append("Rushed.")
    notes = [line for line in summary(results).splitlines() if line.startswith("Note")]
    assert notes == ["Note: Cloned. (the agents)", "Note: Rushed. (b)"]


def test_names_neither_overflow_nor_command_the_terminal(results):
    results["agents"][0]["name"] = "\x1b[2J" + "long/" * 40
    results["warnings"] = [results["agents"][0]["name"]]
    text = f"{summary(results)}\n{details(results)}"
    assert max(map(len, text.splitlines())) < 100
    assert "\x1b" not in text


def test_table_aligns_columns():
    assert table(["a", "b"], [["long", "1"], ["x", ""]]) == "a     b\nlong  1\nx"
    assert table(["a", "b"], []) == "a  b"


def test_a_wide_table_continues_below_and_loses_nothing():
    header, cells = [f"dose-{i}" for i in range(20)], [f"{i:018}" for i in range(20)]
    text = table(["push", *header], [["local", *cells]])
    assert max(map(len, text.splitlines())) < 100
    found = {}
    for block in text.split("\n\n"):
        found |= zip(*(line.split() for line in block.splitlines()), strict=True)
    assert found == {"push": "local"} | dict(zip(header, cells, strict=True))


def test_names_are_not_markup_and_wide_letters_line_up():
    assert table(["[b]x", "b"], [["迷路", ":smile:"]]) == "[b]x  b\n迷路  :smile:"


def test_the_page_and_its_figures_need_no_heavy_library(results_file, tmp_path):
    code = (
        "import sys, gmjax.report.comparison as c; r = c.Diagnosis.load(sys.argv[1]); "
        "r._repr_html_(); r.arrays(); c.compare({'a': r}).save(sys.argv[2]); "
        "print({'jax', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, results_file, tmp_path]
    assert subprocess.check_output(command, text=True).strip() == "set()"
