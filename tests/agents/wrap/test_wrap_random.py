"""Random modules are each equal to PyTorch, in values and derivatives, or refused."""

import pytest

from tests.agents.random_modules import RandomPolicy, outcome


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 18))]
)
def test_a_random_module_is_refused_only_if_it_must_be(seed):
    found = outcome(seed)
    assert (found == "equal") == (RandomPolicy(seed).head.meaning is not None), found
