import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from jax.tree_util import Partial

from gmjax import kernels
from gmjax.agents import Agent, save_agent
from tests.agents.helpers import IMPALA, NATURE, assert_close, observations, random_agent, refused

AGENT = random_agent(IMPALA)
FRAMES = observations(IMPALA, 4)


@dataclasses.dataclass(frozen=True)
class Identity:
    """A user's network with only the required parts: its observation is its logits."""

    observation_spec = jax.ShapeDtypeStruct((2,), jnp.float32)
    site_names = ("h",)

    def stage(self, params, site, x):
        return x

    def heads(self, params, h, context):
        return kernels.Categorical(h), h.sum(1)


@pytest.mark.parametrize("network", [IMPALA, NATURE], ids=["impala", "nature"])
def test_encode_and_readout_make_up_the_policy_at_every_site(network):
    plain, observation = random_agent(network), observations(network, 4)
    agent = plain
    for site in network.site_names[-3:]:
        agent = agent.intervene(site, lambda h: 1.5 * h + 0.1)

    @jax.jit
    def split(agent):
        activations, context = (
            agent.encode_sites(observation, agent.sites),
            agent.context(observation),
        )
        assert {site: h.shape[1:] for site, h in activations.items()} == agent.sites
        policies = [jax.vmap(agent.readout(s))(h, context) for s, h in activations.items()]
        return agent.policy(observation), [*policies, agent.act(observation)[0]]

    policy, others = split(agent)
    for other in others:
        assert_close(other, policy)
    assert not np.allclose(*(jax.tree.leaves(p)[0] for p in (policy, plain.policy(observation))))
    assert isinstance(agent.readout("pre"), kernels.AffineReadout)


def test_steering_leaves_no_state_behind():
    agent, zero = Agent(Identity(), {}), np.zeros((1, 2), np.float32)
    push = np.float32([np.log(3), 0])
    steered = agent.intervene("h", Partial(jnp.add, push))
    assert_close(steered.encode(zero, "h"), push[None])
    assert_close(steered.policy(zero).probs, np.array([[0.75, 0.25]]))
    with refused(r"at 'h' must map one activation of shape \(2,\)"):
        agent.intervene("h", lambda h: h + np.ones(3))
    for unsteered in (agent, agent.intervene("h", Partial(jnp.add, 0 * push))):
        assert unsteered.policy(zero).probs.tolist() == [[0.5, 0.5]]


def test_interventions_compose_in_order_and_keep_what_they_read():
    agent, amount = Agent(Identity(), {}), 1.0

    def add(h):
        return h + amount

    first = agent.intervene("h", add)
    amount = 5.0
    both = first.intervene("h", lambda h: 2 * h).intervene("h", add)
    zero = np.zeros((1, 2), np.float32)
    assert (first.value(zero).item(), both.value(zero).item()) == (2, 14)


def test_a_dose_can_be_traced_and_differentiated():
    def value(dose):
        steered = Agent(Identity(), {}).intervene("h", lambda h: h + dose**2)
        return steered.value(np.zeros((1, 2)))[0]

    assert jax.jit(jax.vmap(jax.grad(value)))(np.float32([1, 3])).tolist() == [4, 12]


@pytest.mark.parametrize("network", [IMPALA, NATURE], ids=["impala", "nature"])
@pytest.mark.parametrize("site", ["pre", "fc"])
def test_readout_layers_are_exactly_those_the_readout_uses(network, site):
    agent = random_agent(network)
    arguments = np.ones(agent.sites[site], np.float32), np.ones(3, np.float32)

    def uses(layer):
        spoiled = {**agent.params, layer: jax.tree.map(lambda x: x * np.nan, agent.params[layer])}
        outputs = agent.replace(params=spoiled).readout(site)(*arguments)
        return any(np.isnan(leaf).any() for leaf in jax.tree.leaves(outputs))

    assert set(agent.readout_layers(site)) == set(filter(uses, agent.params)) - {"body"}


def test_a_second_agent_compiles_nothing():
    def use(agent):
        steered = agent.intervene("fc", Partial(jnp.add, agent.params["fc"]["bias"]))
        h = agent.encode(FRAMES)
        return agent.policy(FRAMES), steered.value(FRAMES), kernels.fisher_q(agent.readout(), h, h)

    def listen(event, duration, **_):
        events.extend([event] * ("jaxpr_to_mlir" in event or "backend_compile" in event))

    events, second = [], random_agent(IMPALA, 1).replace(card={"cohort": "control"})
    use(AGENT)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        use(second)
        assert not events
        jax.jit(lambda x: x + 1)(1)
        assert events  # the listener does hear a compilation
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_jit_never_hands_back_another_agents_labels():
    identity = jax.jit(lambda agent: agent)
    identity(AGENT.replace(card={"cohort": "gm"}))
    returned = identity(random_agent(IMPALA, 1))
    assert (returned.name, returned.card) == ("agent", {})


def test_measurements_ask_for_full_precision_and_training_does_not():
    agent, observation = random_agent(NATURE), observations(NATURE, 4)

    def highest(function):
        text = jax.jit(function).lower(agent).as_text()
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert products
        return ["HIGHEST" in line for line in products]

    def saliency(agent):
        h, readout = agent.encode(observation, "input")[0], agent.readout("input")
        return jax.jacrev(readout)(h, observation["body"][0])

    assert all(highest(lambda agent: (agent.policy(observation), agent.value(observation))))
    assert all(highest(saliency))
    assert not all(highest(lambda agent: agent.act(observation)))
    assert jax.config.jax_default_matmul_precision is None


def test_a_large_batch_gives_the_same_rows_in_the_same_memory():
    def policy(n):
        frames = np.resize(FRAMES, (n, *FRAMES.shape[1:]))
        program = jax.jit(Agent.policy).lower(AGENT, frames).compile()
        expected = np.resize(AGENT.policy(FRAMES).logits, (n, 5))
        assert_close(program(AGENT, frames).logits, expected)
        return program.memory_analysis().temp_size_in_bytes

    assert policy(7001) < 1.1 * policy(70)


def test_act_covers_a_large_batch():
    observation = np.random.default_rng(0).normal(size=(9001, 2)).astype(np.float32)
    assert_close(Agent(Identity(), {}).act(observation)[0].logits, observation, 0)


def test_an_empty_batch_gives_empty_results():
    assert AGENT.policy(FRAMES[:0]).logits.shape == AGENT.act(FRAMES[:0])[0].logits.shape == (0, 5)


ROBOT, SCENE = random_agent(NATURE), observations(NATURE, 4)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: AGENT.policy(FRAMES[0]), "Add a batch axis"),
        (lambda: AGENT.value(FRAMES / 255), r"uint8\[n, 8, 8, 3\]; got float64\[4, 8, 8, 3\]"),
        (lambda: AGENT.act(FRAMES.transpose(0, 3, 1, 2)), r"got uint8\[4, 3, 8, 8\]"),
        (lambda: AGENT.encode(FRAMES.tolist()), "got a list"),
        (lambda: AGENT.encode(FRAMES, "block3"), "Unknown site 'block3'"),
        (lambda: AGENT.readout("fc")(np.ones((4, 6))), "Batch it with jax.vmap"),
        (lambda: AGENT.readout_layers("block1"), "Choose from: pre, fc"),
        (lambda: AGENT.intervene("fc", lambda h: h[:2]), r"it returned \(2,\)"),
        (lambda: AGENT.intervene("fc", np.ones(6)), "not a function"),
        (lambda: ROBOT.policy(SCENE["image"]), r"'body': float32\[n, 3\]"),
        (lambda: ROBOT.policy(SCENE | {"body": SCENE["body"][:2]}), "differ in batch size"),
        (lambda: ROBOT.readout("fc")(np.ones(4)), "context=agent.context"),
        (lambda: Agent(Identity(), {}).reinitialized(jax.random.key(0)), "init_params"),
    ],
)
def test_a_mistake_is_named(call, reason):
    with refused(reason):
        call()


def test_a_users_network_is_not_stored(tmp_path):
    with refused("Only the networks of gmjax"):
        save_agent(Agent(Identity(), {}), tmp_path / "agent")


class WithoutCritic(Identity):
    other_observation_specs = (jax.ShapeDtypeStruct((1, 2), jnp.float32),)

    def stage(self, params, site, x):
        return x.reshape(-1, 2)

    def heads(self, params, h, context):
        return kernels.Categorical(h), None


def test_an_agent_says_what_it_can_do():
    bare = Agent(WithoutCritic(), {})
    assert (AGENT.can_renew, AGENT.can_rewire, AGENT.has_value) == (True, True, True)
    assert (bare.can_renew, bare.can_rewire, bare.has_value) == (False, False, False)


def test_a_network_may_take_further_layouts():
    agent = Agent(WithoutCritic(), {})
    shapes = [(2,), (1, 2), (2, 1)]
    assert [agent.takes(jax.ShapeDtypeStruct(s, np.float32)) for s in shapes] == [True, True, False]
    assert not agent.takes(jax.ShapeDtypeStruct((2,), np.uint8))
    assert_close(agent.policy(np.float32([[[1, 2]]])).logits, np.float32([[1, 2]]), 0)
    with refused(r"float32\[n, 2\] or float32\[n, 1, 2\]; got float64\[3, 2, 1\]"):
        agent.policy(np.ones((3, 2, 1)))


def test_interventions_of_different_classes_never_share_a_program():
    def scaling(factor):
        @struct.dataclass
        class Scale:
            offset: jax.Array

            def __call__(self, h):
                return factor * h + self.offset

        return Scale(jnp.zeros(2))

    agents = [Agent(Identity(), {}).intervene("h", scaling(k)) for k in range(6)]
    first, *others = map(jax.tree.structure, agents)
    assert first not in others
    assert [agent.encode(np.ones((1, 2)), "h")[0, 0] for agent in agents] == list(range(6))


def test_one_look_gives_the_sites_the_policy_and_the_value():
    activations, policy, value = AGENT.look(FRAMES, ["pre", "fc"])
    assert list(activations) == ["pre", "fc"]
    assert_close(activations, AGENT.encode_sites(FRAMES, ["pre", "fc"]))
    assert_close((policy, value), AGENT.act(FRAMES))
    assert Agent(WithoutCritic(), {}).look(np.ones((1, 2)))[2] is None
