"""Agents that other people trained with PyTorch, against float64 values from PyTorch."""

import jax
import numpy as np
import pytest

from gmjax import kernels
from gmjax.agents import Impala, load_agent


def test_every_reference_agent_loads_as_the_papers_network(reference_data):
    agents = [load_agent(path) for path in sorted((reference_data / "agents").iterdir())]
    assert len(agents) == 5
    for agent in agents:
        assert agent.network == Impala()
        assert agent.card["scale"] == "paper"
        assert sum(leaf.size for leaf in jax.tree.leaves(agent.params)) == 626_256


@pytest.mark.parametrize(
    "name", [pytest.param("maze-160M", marks=pytest.mark.slow), "coinrun-1477"]
)
def test_outputs_and_fisher_geometry_match(reference_data, name):
    agent = load_agent(reference_data / "agents" / f"{name}.pth")
    data = np.load(reference_data / f"{name}-edits.npz")
    base, edit_a, edit_b = (
        jax.device_get(agent.encode_sites(data[key], ("pre", "fc")))
        for key in ("obs", "obs_a", "obs_b")
    )
    np.testing.assert_allclose(agent.policy(data["obs"]).logits, data["logits"], atol=1e-3)
    np.testing.assert_allclose(agent.value(data["obs"]), data["value"].ravel(), atol=1e-3)
    for site in ("pre", "fc"):
        readout, h = agent.readout(site), base[site]
        a, b = edit_a[site] - h, edit_b[site] - h
        policy, edited = jax.vmap(readout)(h), jax.vmap(readout)(edit_a[site])
        np.testing.assert_allclose(edited.logits, data["logits_a"], atol=1e-3)
        measured = {
            "kl_a": kernels.kl(policy, edited),
            f"q_a_{site}": kernels.fisher_q(readout, h, a),
            f"q_b_{site}": kernels.fisher_q(readout, h, b),
            f"trace_{site}": kernels.fisher_trace(readout, h),
            f"cos_ab_{site}": kernels.fisher_cosine(readout, h, a, b),
        }
        for key, values in measured.items():
            close = np.isclose(values, data[key], rtol=0.01, atol=0, equal_nan=True)
            assert close.mean() >= 0.98, (site, key)
