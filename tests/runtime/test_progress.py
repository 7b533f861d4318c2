from types import SimpleNamespace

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
