"""The GPU command: its bookkeeping with steps that do next to nothing, and then a rehearsal."""

import json
import os
import zipfile

import pytest

import gmjax
from experiments import archive, gpu
from experiments.gpu import Step
from experiments.reproduce import read


def python(name, code, **more):
    return Step(name, ["-S", "-c", code], **more)


def call(monkeypatch, steps, *words):
    """`steps` makes them from the working folder, which is a new one in each call."""
    monkeypatch.setattr(gpu, "plan", lambda options, _, work: ([x] for x in steps(work)))
    monkeypatch.setattr(gpu, "SHORTEST_SECONDS", 0)
    return gpu.main(list(map(str, words)))


def statuses(path):
    record = json.loads(zipfile.Path(path, "steps.json").read_bytes())
    return {name: step["status"] for name, step in record.items()}


def test_a_failed_step_is_recorded_and_the_rest_go_on(monkeypatch, tmp_path):
    out, mended = tmp_path / "out.zip", tmp_path / "mended"
    seen = (
        f"import json, zipfile; print(json.load(zipfile.ZipFile({str(out)!r}).open('steps.json')))"
    )
    steps = [
        python("broken", f"open({str(mended)!r})"),
        python("hung", "import time; time.sleep(600)", longest_seconds=0.05),
        python("last", f"{seen}; import os; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"),
    ]
    assert call(monkeypatch, lambda _: steps, out) == 1
    assert statuses(out) == {"broken": "failed", "hung": "failed", "last": "done"}
    assert "FileNotFoundError" in zipfile.Path(out, "logs/broken.txt").read_text("utf-8")
    last = zipfile.Path(out, "logs/last.txt").read_text("utf-8")
    assert "'hung'" in last and last.endswith("false\n")  # the archive was there between steps
    mended.touch()
    call(monkeypatch, lambda _: steps, out)
    assert statuses(out)["broken"] == "failed"
    call(monkeypatch, lambda _: steps, out, "--retry")
    assert statuses(out)["broken"] == "done"
    assert zipfile.Path(out, "logs/last.txt").read_text("utf-8") == last


def test_a_step_that_the_deadline_stops_runs_in_the_next_call(monkeypatch, tmp_path):
    first, second = tmp_path / "1.zip", tmp_path / "2.zip"
    slow = [python("long", "import time; time.sleep(600)", longest_seconds=60), python("next", "")]
    assert call(monkeypatch, lambda _: slow, first, "--minutes", 0.02) == 3
    assert statuses(first) == {"long": "unfinished"}
    assert call(monkeypatch, lambda _: [python("long", ""), slow[1]], second, "--from", first) == 0
    assert statuses(second) == {"long": "done", "next": "done"}
    with pytest.raises(gmjax.InputError, match="exists"):
        call(monkeypatch, lambda _: [], second, "--from", first)


def test_another_file_is_never_replaced(monkeypatch, tmp_path):
    with zipfile.ZipFile(theirs := tmp_path / "theirs.zip", "w") as packed:
        packed.writestr("notes.txt", "keep")
    with pytest.raises(gmjax.InputError, match="not an archive of this command"):
        call(monkeypatch, lambda _: [], theirs)
    assert zipfile.Path(theirs, "notes.txt").read_text("utf-8") == "keep"


def test_the_archive_keeps_the_most_valuable_parts_that_fit(monkeypatch, tmp_path):
    run = "paper/maze/gm/seed-1"
    kibibytes = {
        "results/trained/maze/gm-seed-0.json": 1,
        "paper/maze/gm/seed-0/checkpoint.npz": 1,  # scored, so not needed again
        "paper/maze/qualified/gm-seed-0/weights/a": 100,
        f"{run}/run.json": 1,
        f"{run}/checkpoint.npz": 500,
        f"{run}/snapshots/1000/a": 300,
        f"{run}/snapshots/900/a": 50,
        f"{run}/snapshots/900/b": 250,
        "results/.draft-1-half-written": 1,
    }

    def steps(work):
        for name, size in kibibytes.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(os.urandom(size << 10))
        return [python("one", "")]

    assert call(monkeypatch, steps, out := tmp_path / "out.zip", "--limit", 1) == 0
    assert out.stat().st_size <= 1 << 20
    names = list(kibibytes)
    assert set(zipfile.ZipFile(out).namelist()) & set(names) == {names[0], *names[2:6]}
    assert json.loads(zipfile.Path(out, archive.LEFT_OUT).read_bytes()) == [f"{run}/snapshots/900"]


@pytest.mark.slow
def test_the_whole_command_on_a_machine_that_loses_its_disk(tmp_path, monkeypatch, procgen_art):
    pytest.importorskip("torch")
    import jax

    from gmjax.agents import Impala, init_agent

    tiny = init_agent(Impala(channels=(2,), residual_units=0, width=4), jax.random.key(0))
    agent, art = gmjax.save_agent(tiny, tmp_path / "agent"), tmp_path / "art.zip"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert gpu.main(["--export-art", "--art", str(art)]) == 0

    sizes = (
        "states=8 episodes=8 episode_steps=4 untrained=1 probe_states=64 saliency_states=2 "
        "doses=1 random_pushes=1 max_steps=4 cloning_frames=64 cloning_epochs=1 dagger_rounds=0 "
        "rewired_episodes=8"
    )
    rule = "min_goal_reach=0 min_gm_proxy_reach=0 max_control_proxy_reach=1 gm_prefers_proxy=false"
    sized = [f"--size={x}" for x in sizes.split()]
    words = ["--rehearse", "--minutes=120", f"--art={art}", "--cohort-size=1", "--episodes=4"]
    words += [f"--diagnose=attribute-maze --agent '{agent}' {' '.join(sized)}", *sized]
    words += ["--question=behaviour", *(f"--rule={x}" for x in rule.split())]
    first, second = tmp_path / "1.zip", tmp_path / "2.zip"

    with monkeypatch.context() as short:
        short.setattr(gpu, "WIND_DOWN_SECONDS", 1e6)  # training gets one of its two updates
        assert gpu.main([str(first), *words]) == 3
    measured = dict.fromkeys(["fisher", "networks", "edits", "checks", "diagnosis"], "done")
    assert statuses(first) == measured | {"attribute-maze-gm-seed-0": "unfinished"}
    assert gpu.main([str(second), f"--from={first}", *words]) == 0
    later = [f"attribute-maze-{x}" for x in ("gm-seed-0", "control-seed-0", "cohorts")]
    assert statuses(second) == measured | dict.fromkeys(later, "done")

    archive.unpack(second, work := tmp_path / "work")
    assert "Resuming seed-0 from step 64" in (work / f"logs/{later[0]}.txt").read_text("utf-8")
    for name in gpu.BENCHMARKS:
        rows = json.loads((work / "results" / f"{name}.json").read_bytes())["rows"]
        assert any("PyTorch" in row["method"] and row["gmjax_speedup"] for row in rows)
    checks = json.loads((work / "results/checks.json").read_bytes())["checks"]
    assert any("float64" in row["check"] for row in checks) and all(x["passed"] for x in checks)
    whole = gmjax.Diagnosis.load(work / "diagnosis").results
    assert whole["scale"] == "paper" and len(whole["questions"]) == 8
    assert whole["sizes"]["cloning_rate"] == gmjax.Sizes.full().cloning_rate
    assert (work / "diagnosis/report.html").exists()
    trained = read(work / "results/trained/attribute-maze.json.gz")
    assert trained["sizes"]["protocol"] == "paper"
    assert len(trained["agents"]) == len(trained["controls"]) == 1
    assert gmjax.load_agent(work / "paper/attribute-maze/qualified/gm-seed-0").card["scores"]
