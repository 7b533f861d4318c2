"""PPO for agents with memory, against torch's cells and a loss written one step at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import InputError
from gmjax.agents import Impala, Mlp, NatureCNN, Recurrent, network_from_dict
from gmjax.agents.memory import repeated
from gmjax.runtime.programs import array_digest
from gmjax.training import TrainConfig, experience, ppo, preset, train
from gmjax.training.recipe import Recipe
from tests.training.toys import Clock, Place

ROWS, STEPS = 5, 6
CONFIG = TrainConfig(1, envs=ROWS, rollout=STEPS, minibatches=1, chunk=15, clip_value=False)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def random_agent(network):
    """Its biases and heads are far from 0, unlike a new agent's."""
    specs, structure = jax.tree.flatten(network.param_specs())
    leaves = [0.6 * normal(seed, *spec.shape) for seed, spec in enumerate(specs)]
    return gmjax.Agent(network, structure.unflatten(leaves))


def small(cell):
    return random_agent(Recurrent(Mlp((2,), 2, (4,), 5), cell, 3))


def counter():
    """Someone else's agent, whose value is 7 plus the frames that it has seen in this episode."""

    def encoder(params, observation, memory):
        return memory["count"][:, None] + 1, {"count": memory["count"] + 1}

    def readout(params, h):
        return h @ params, h[:, 0]

    weights, frame = np.zeros((1, 2), "f4"), np.zeros(2, "f4")
    return gmjax.wrap_functions(encoder, readout, weights, frame, memory={"count": 7.0})


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_cells_are_torchs(cell):
    torch = pytest.importorskip("torch")
    agent, theirs = small(cell), getattr(torch.nn, f"{cell.upper()}Cell")(5, 3)
    layers = {"ih": agent.params["cell_input"], "hh": agent.params["cell_state"]}
    theirs.load_state_dict(
        {f"weight_{name}": torch.tensor(x["kernel"].T) for name, x in layers.items()}
        | {f"bias_{name}": torch.tensor(x["bias"]) for name, x in layers.items()}
    )
    memory, state = repeated(agent.initial_memory, ROWS), None
    for frames in normal(0, STEPS, ROWS, 2):
        sites = agent.encode_sites((frames, memory), ("embedding", "pre"))
        memory = agent.step(frames, memory)[2]
        with torch.no_grad():
            state = theirs(torch.tensor(np.array(sites["embedding"])), state)
        expected = np.stack(state if cell == "lstm" else [state])
        np.testing.assert_allclose(memory, expected, atol=1e-6)
        np.testing.assert_allclose(sites["pre"], expected[0], atol=1e-6)


@pytest.mark.parametrize(
    "base",
    [
        Impala((8, 8, 3), 3, (2,), 4, residual_units=0),
        NatureCNN((4, 4, 1), 2, (2,), 4, kernel_sizes=(3,), strides=(1,), head_width=4),
    ],
    ids=lambda base: base.family,
)
def test_the_training_route_is_the_policy_that_is_measured(base):
    agent = random_agent(Recurrent(base, "lstm", 3))
    random = np.random.default_rng(0)
    frames = jax.tree.map(
        lambda x: random.integers(3 if x.ndim == 1 else 255, size=(2, 3, *x.shape)).astype(x.dtype),
        agent.observation_spec,
    )
    first, restarts = repeated(agent.initial_memory, 2), np.zeros((2, 3), bool)
    (policy, _), _ = jax.jit(experience.act)(agent, frames, first, restarts)
    for ours, measured in zip(*map(jax.tree.leaves, (policy, agent.unroll(frames))), strict=True):
        np.testing.assert_allclose(ours, measured, atol=1e-4)


def loss_step_by_step(params, agent, s):
    def episode(row):
        def step(memory, now):
            frame, action, log_prob, advantage, target, restart = now
            policy, value, memory = agent.replace(params=params).step(frame[None], memory)
            ratio = jnp.exp(policy.log_prob(action[None])[0] - log_prob)
            gain = jnp.where(advantage > 0, jnp.minimum(ratio, 1.2), jnp.maximum(ratio, 0.8))
            loss = -gain * advantage + 0.25 * (value[0] - target) ** 2 - 0.01 * policy.entropy()[0]
            return tuple(x * ~restart for x in memory), loss

        steps = row.observation, row.action, row.log_prob, row.advantage, row.target, row.restarts
        return jax.lax.scan(step, tuple(x[None] for x in row.memory), steps)[1]

    return (jax.lax.map(episode, s) * s.usable).sum() / s.usable.sum()


@pytest.mark.parametrize(("cell", "generic"), [("lstm", False), ("gru", True)])
def test_the_gradient_goes_back_through_time_and_stops_at_restarts(cell, generic):
    agent, random = small(cell), np.random.default_rng(0)
    if generic:  # an intervention forces the route that wrapped agents take
        agent = agent.intervene("embedding", jnp.sin)
    samples = ppo.Samples(
        observation=normal(1, ROWS, STEPS, 2),
        action=random.integers(2, size=(ROWS, STEPS)),
        log_prob=np.log(random.uniform(0.2, 0.8, (ROWS, STEPS))).astype("f4"),
        value=normal(2, ROWS, STEPS),
        advantage=normal(3, ROWS, STEPS),
        target=normal(4, ROWS, STEPS),
        usable=random.random((ROWS, STEPS)) < 0.8,
        memory=tuple(normal(5, len(agent.initial_memory), ROWS, 3)),
        restarts=random.random((ROWS, STEPS)) < 0.25,
    )
    chunked = jax.jit(ppo.minibatch_gradient, static_argnums=3)
    gradient, terms = chunked(agent, samples, np.arange(ROWS), CONFIG)
    loss, expected = jax.jit(jax.value_and_grad(loss_step_by_step))(agent.params, agent, samples)
    assert terms["loss"] == pytest.approx(float(loss), rel=1e-5)
    assert abs(expected["cell_state"]["kernel"]).max() > 1e-3
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), gradient, expected)


def test_the_memory_outlasts_a_rollout_and_values_a_final_frame_but_not_an_episode():
    env, agent, pool = Clock(3), counter(), Place(np.zeros(8, "f4"), np.zeros(8, "f4"))
    states = jax.vmap(env.start)(pool, jax.random.split(jax.random.key(0), 8))
    memory, collect = (
        repeated(agent.initial_memory, 8),
        jax.jit(experience.collect, static_argnums=4),
    )
    for key in jax.random.split(jax.random.key(1), 3):
        states, rollout, memory = collect(env, agent, states, pool, 17, key, memory=memory)
        assert rollout.terminated.any() and not rollout.played.all()
        np.testing.assert_array_equal(rollout.value, 8 + rollout.observation[..., 1])


def test_an_update_of_a_wrapped_agent_replays_what_was_played():
    """With one gradient step to an update, any KL would come from a wrong memory."""

    def encoder(params, observation, memory):
        return (jnp.tanh(memory + observation @ params),) * 2

    def readout(params, h):
        return 3 * h, h.sum(1)

    first = np.float32([0.5, -1])
    agent = gmjax.wrap_functions(encoder, readout, normal(0, 2, 2), first, memory=first)
    config = CONFIG.replace(steps=1000, epochs=1, level_pool=8, learning_rate=0.1)
    learner = ppo.start(Clock(4), agent, jax.random.key(0), "gm", config)
    for _ in range(4):
        learner, metrics = ppo.update(Clock(4), learner, "gm", config)
        assert abs(metrics["kl"]) < 1e-9
    assert abs(jax.tree.leaves(learner.agent.params)[0] - normal(0, 2, 2)).max() > 0.1


@pytest.mark.slow
def test_a_run_resumes_with_its_memory_and_loads(tmp_path):
    network = {"hidden": [], "width": 4, "memory": "gru", "memory_size": 3}
    config = CONFIG.replace(
        steps=384, envs=16, epochs=1, level_pool=8, snapshots=1, network=network
    )
    whole = train(Clock(9), "gm", 0, tmp_path / "whole", config).agent
    assert not train(Clock(9), "gm", 0, tmp_path / "parts", config, minutes=1e-9).finished
    with np.load(tmp_path / "parts" / "checkpoint.npz") as saved:
        assert saved["learner/memory/0"].any()
    train(Clock(9), "gm", 0, tmp_path / "parts", config)
    loaded = gmjax.load_agent(tmp_path / "parts")
    assert loaded.network == whole.network == Recurrent(Mlp((2,), 2, (), 4), "gru", 3)
    assert array_digest(loaded.params) == array_digest(whole.params)


def test_a_change_from_pre_on_leaves_the_memory_alone():
    agent, frames, memory = small("lstm"), normal(0, ROWS, 2), tuple(normal(1, 2, ROWS, 3))
    layers = {x: jax.tree.map(np.negative, agent.params[x]) for x in agent.readout_layers("pre")}
    policy, _, after = agent.step(frames, memory)
    other, _, other_after = agent.replace(params=agent.params | layers).step(frames, memory)
    np.testing.assert_array_equal(after, other_after)
    assert abs(policy.probs - other.probs).max() > 0.01


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network": {"memory": "rnn"}}, "Unknown memory 'rnn'"),
        ({"network": {"memory_size": 0}}, "memory_size"),
        ({"envs": 12, "minibatches": 8}, r"minibatches \(8\) must divide envs \(12\)"),
    ],
)
def test_bad_settings_are_refused(changes, cause):
    env = gmjax.make("recall-maze")
    with pytest.raises(InputError, match=cause):
        Recipe(env, "gm", 0, preset(env, "gm").replace(changes)).network()


def test_the_memory_can_be_switched_off_but_not_only_sized():
    assert network_from_dict({"family": "mlp", "memory": "none", "memory_size": 8}) == Mlp()
    with pytest.raises(InputError, match="memory_size needs a memory"):
        network_from_dict({"family": "mlp", "memory_size": 8})


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "cloned"), [("lstm", 0), ("gru", 300_000)])
def test_rewards_and_a_warm_start_each_teach_a_memory(tmp_path, cell, cloned):
    env = gmjax.make("recall-maze")
    config = preset(env, "control").replace(steps=300_000, cloning_steps=cloned, snapshots=1)
    run = train(env, "control", 0, tmp_path / "run", config.replace(network={"memory": cell}))
    assert gmjax.evaluate(env, run.agent, "conflict", 256).goal_reach["value"] > 0.9
