"""Whichever write fails, or wherever a kill comes, the folder is whole and the command resumes."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import gmjax
from gmjax.analysis.repair import distilling
from gmjax.cli import main
from gmjax.runtime import files
from tests.conftest import ROOT
from tests.failing_writes import failing_write

AGENT = ROOT / "tests" / "formats" / "version-1" / "agents" / "gm-0"


class Taught(type(gmjax.make(ROOT / "examples" / "lamp.py"))):
    def oracle(self, world):
        return jax.nn.one_hot(1 * (world.food > 0), 2)


def contents(folder):
    """Of all but the hidden entries."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(x): (folder / x).read_bytes() for x in found if not x.parts[0].startswith(".")}


def diagnose(out, seed):
    words = f"--question behaviour --size episodes=16 --size states=8 --seed {seed} --overwrite"
    with pytest.raises(SystemExit) as stop:
        main(
            [
                "diagnose",
                str(ROOT / "examples/lamp.py"),
                "--agent",
                str(AGENT),
                "--out",
                str(out),
                *words.split(),
            ]
        )
    return stop.value.code


@pytest.mark.parametrize("share", [0.15, pytest.param(1, marks=pytest.mark.slow)])
def test_each_write_of_a_diagnosis_may_fail(tmp_path, capsys, share):
    old, out = tmp_path / "old", tmp_path / "out"
    assert diagnose(old, 0) == 0
    (old / "notes.txt").write_text("mine")
    with failing_write(shutil.copytree(old, out)) as seen:
        assert diagnose(out, 1) == 0
    new, count = contents(out), len(seen.writes)
    assert new["report.html"] != contents(old)["report.html"]
    for number in np.random.default_rng(0).permutation(count)[: round(share * count)]:
        shutil.rmtree(out)
        capsys.readouterr()
        with failing_write(shutil.copytree(old, out), number) as seen:
            status = diagnose(out, 1)
        assert (seen.failed, status) == (True, 2)
        assert capsys.readouterr().err.splitlines()[-1].startswith("gmjax: Cannot write to")
        assert contents(out) == contents(old)
        assert diagnose(out, 1) == 0
        assert contents(out) | {"results.json": 0} == new | {"results.json": 0}
        assert json.loads(contents(out)["results.json"])["seed"] == 1
        assert not list(out.glob(".*"))


def test_a_kill_between_any_two_moves_mixes_nothing_and_is_undone(tmp_path, monkeypatch):
    names, folder, moments = ("first", "gone", "inner/added", "last"), tmp_path / "out", []
    for name in ("first", "gone", "last"):
        files.write_text(folder / name, "old")
    before = contents(folder)

    def kept_first(move):
        def moving(path, target):
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
            return move(path, target)

        return moving

    with monkeypatch.context() as patch, files.atomic_set(folder, names) as draft:
        for name in ("first", "inner/added", "last"):
            files.write_text(draft / name, "new")
        for name in ("rename", "replace"):
            patch.setattr(Path, name, kept_first(getattr(Path, name)))
    assert contents(folder) == dict.fromkeys(("first", "inner/added", "last"), b"new")
    assert len(moments) == 7
    for killed in moments:
        found = contents(killed)
        assert len(set(found.values())) <= 1
        assert "first" not in found or len(found) == 3
        files.restore(killed, names)
        assert contents(killed) == before


@pytest.mark.slow
def test_writes_of_a_repair_may_fail(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(distilling, "_LAYERS", (20, 0.01))
    out, sizes = tmp_path / "out", "states=8 cloning_frames=1000 rewired_episodes=16"

    def repair():
        words = [x for size in sizes.split() for x in ("--size", size)]
        words += ["--agent", AGENT, "--method", "all-layers", "--out", out]
        with pytest.raises(SystemExit) as stop:
            main(["repair", f"{__name__}:Taught", *map(str, words)])
        return stop.value.code

    with failing_write(out) as seen:
        assert repair() == 0
    weights = gmjax.load_agent(out).params
    for number in range(len(seen.writes) - 1, -1, -3):  # a diagnosis has each write tried
        shutil.rmtree(out)
        capsys.readouterr()
        with failing_write(out, number) as failing:
            status = repair()
        assert (failing.failed, status) == (True, 2)
        assert capsys.readouterr().err.splitlines()[-1].startswith("gmjax: Cannot write to")
        assert contents(out) == {}
        assert repair() == 0
        jax.tree.map(np.testing.assert_array_equal, gmjax.load_agent(out).params, weights)
        assert not list(out.glob(".*"))
