from types import SimpleNamespace

import pytest

from gmjax.runtime import progress


def test_a_log_is_not_silent_while_short_tasks_fill_one_step_of_a_long_one(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    with progress.shown(), progress.task("Long", 4) as advance:
        advance(1)
        for _ in range(50):
            for _ in progress.each("Short", range(4)):
                clock.now += 5
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 3  # in 1,000 seconds
    assert all(line.startswith("Long: 25% (Short: ") for line in lines)


@pytest.mark.parametrize(("even", "line"), [(True, "25%, about 300 s left"), (False, "25%")])
def test_only_even_work_is_given_a_time_left(monkeypatch, capsys, even, line):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    with progress.shown(), progress.task("Work", 4, even) as advance:
        clock.now = 100
        advance(1)
    assert capsys.readouterr().err == f"Work: {line}\n"
