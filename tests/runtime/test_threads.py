"""Jobs side by side: their order, their errors, and how they are stopped."""

import functools
import itertools
import threading

import jax
import pytest
import threadpoolctl

from gmjax.runtime import threads


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)


def test_jobs_run_at_once_and_answer_in_order():
    all_begun = threading.Barrier(3, timeout=30)

    def job(number):
        all_begun.wait()
        return threads.side_by_side([lambda: number, lambda: -number])

    jobs = [functools.partial(job, number) for number in range(3)]
    assert threads.side_by_side(jobs) == [[0, 0], [1, -1], [2, -2]]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_endless_jobs_however_deep_and_is_the_one_raised(error):
    begun = threading.Event()

    def endless():
        begun.set()
        for _ in itertools.count():
            threads.checkpoint()

    def failing():
        begun.wait(30)
        raise error

    with pytest.raises(error):
        threads.side_by_side([lambda: threads.side_by_side([endless, endless]), failing])


def test_a_setting_of_the_calling_thread_holds_in_every_job():
    with jax.enable_x64():
        assert threads.side_by_side([lambda: jax.config.jax_enable_x64] * 2) == [True, True]


def test_numpy_has_one_thread_inside_and_its_own_afterwards():
    def counts():
        return [
            x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"
        ]

    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        assert threads.side_by_side([counts, counts]) == [[1] * len(before)] * 2
        assert counts() == before
