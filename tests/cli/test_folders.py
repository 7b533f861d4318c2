"""No command replaces or removes what another has left, whenever and wherever it writes."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import gmjax
from gmjax.analysis import repair, track
from gmjax.analysis.question import Answer
from gmjax.analysis.questions import QUESTIONS
from gmjax.report import comparison, diagnosis, located
from gmjax.runtime import files
from tests.cli.test_commands import run
from tests.cli.test_failed_writes import AGENT, contents
from tests.conftest import ROOT

LAMP, STORED = ROOT / "examples" / "lamp.py", ROOT / "tests" / "formats" / "7f23d67"
SIZES = "--size", "episodes=16", "--size", "states=8"
DIAGNOSE = "diagnose", LAMP, "--agent", AGENT, "--question", "behaviour", *SIZES


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored_repair():
    return json.loads((STORED / "repair.json").read_bytes())


def test_only_a_diagnosis_and_a_repair_have_a_file_in_common():
    names = [*diagnosis._NAMES, *repair._NAMES, *located.FILES, *track.FILES]
    names += comparison.FILES
    assert {name for name in names if names.count(name) > 1} == {"report.html"}


@pytest.mark.parametrize("flags", [(), ("--overwrite",)])
def test_a_diagnosis_never_replaces_a_repairs_report(capsys, flags):
    repair.Repaired(gmjax.load_agent(AGENT), stored_repair()).save("repaired")
    before = contents(Path("repaired"))
    status, _, error = run(capsys, *DIAGNOSE, "--out", "repaired", *flags)
    assert status == 2 and "holds a repair" in error and "overwrite" not in error
    with pytest.raises(gmjax.InputError, match="holds a repair"):
        gmjax.Diagnosis.load(STORED).save("repaired", overwrite=bool(flags))
    assert contents(Path("repaired")) == before


def test_a_repair_is_not_saved_where_a_run_will_put_its_agent():
    Path("run").mkdir()
    shutil.copy(STORED / "unfinished-run" / "run.json", "run")
    with pytest.raises(gmjax.InputError, match="holds a training run"):
        repair.Repaired(gmjax.load_agent(AGENT), stored_repair()).save("run")


@pytest.mark.parametrize(
    ("command", "writer", "folder"),
    [
        (DIAGNOSE, "gmjax.diagnose", "gmjax-lamp"),
        (("locate", LAMP, "--agent", AGENT, "--quick"), "gmjax.locate", "gmjax-lamp-locate"),
        (("track", AGENT, "--env", LAMP), "gmjax.analysis.track.track_loaded", "gmjax-lamp-track"),
    ],
)
def test_two_commands_at_once_get_a_folder_each(capsys, monkeypatch, command, writer, folder):
    record = {"gmjax-lamp": "results", "gmjax-lamp-locate": "locate"}.get(folder, "tracking")
    results = json.loads((STORED / f"{record}.json").read_bytes())
    found = {"results": gmjax.Diagnosis, "tracking": gmjax.Tracking}.get(record, Found)(results)
    others = [command]

    def work(*arguments, **options):
        """The other command begins later and ends sooner."""
        if others:
            assert run(capsys, *others.pop())[0] == 0
        return found

    monkeypatch.setattr(writer, work)
    monkeypatch.setattr(track.presentation, "write", lambda figure, path: path.touch())
    assert run(capsys, *command)[0] == 0
    assert {x.parent.name for x in Path().glob(f"*/{record}.json")} == {folder, f"{folder}-2"}


class Found:
    activity = None, {}

    def __init__(self, results):
        self.results = results


def test_a_diagnosis_leaves_the_answers_to_other_questions(capsys, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(type(QUESTIONS["edits"]), "answer", lambda *arguments: Answer({}))
        patch.setattr("gmjax.analysis.diagnose.assembling._look_again", interrupt)
        run(capsys, "diagnose", LAMP, "--agent", AGENT, "--question", "edits", *SIZES)
    kept = contents(Path("gmjax-unfinished"))
    assert kept and run(capsys, *DIAGNOSE)[0] == 0
    assert contents(Path("gmjax-unfinished")) == kept


def test_a_repair_removes_only_its_own_kept_work(capsys, monkeypatch):
    def tried(env, agent, teacher, methods, sizes, seed, resume, from_scratch):
        for name in ("diagnosis/edits-0.npz", "repair/readout-0-0.npz"):
            files.write_text(resume / name, "kept")
        return agent, stored_repair(), {resume / name}

    monkeypatch.setattr(repair, "try_repairs", tried)
    assert run(capsys, "repair", LAMP, "--agent", AGENT, "--out", "out")[0] == 0
    assert [x.name for x in Path("out/.unfinished").rglob("*")] == ["diagnosis", "edits-0.npz"]


@pytest.mark.parametrize(
    ("agent", "export", "message"),
    [
        ("imported", "new.zip", "new_vecnormalize.pkl exists"),
        (AGENT, "new.zip", "does not hold a PyTorch file"),
        (AGENT, "out/card.json", "The repair itself needs"),
        (AGENT, "out", "The repair itself needs"),
    ],
)
def test_an_export_that_would_fail_is_refused_before_the_work(capsys, agent, export, message):
    shutil.unpack_archive(ROOT / "tests" / "agents" / "imported" / "files.zip", "files")
    imported = gmjax.load_agent("files/mlp.zip")
    origin = dataclasses.replace(imported.origin, statistics=b"its own")
    gmjax.save_agent(imported.replace(origin=origin), "imported")
    Path("new_vecnormalize.pkl").write_text("mine")
    status, _, error = run(
        capsys, "repair", LAMP, "--agent", agent, "--out", "out", "--export", export
    )
    assert status == 2 and message in error and not Path("out").exists()
