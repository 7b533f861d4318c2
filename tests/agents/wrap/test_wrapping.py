import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict

import gmjax
from gmjax import kernels
from gmjax.agents import wrap_functions, wrap_module
from tests.agents.helpers import assert_close, refused
from tests.toy import Corridor

VECTOR = np.zeros(4)
BATCH = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)


class ActorCritic(nn.Module):
    """Separate towers of automatically named layers, as PureJaxRL has them."""

    continuous: bool = False

    @nn.compact
    def __call__(self, x):
        distrax = pytest.importorskip("distrax")

        def tower(outputs):
            h = nn.tanh(nn.Dense(6)(x))
            h = nn.tanh(nn.Dense(5)(h))
            return nn.Dense(outputs)(h)

        scores = tower(3)
        if self.continuous:
            log_std = self.param("log_std", nn.initializers.zeros, (3,))
            pi = distrax.MultivariateNormalDiag(scores, jnp.exp(log_std))
        else:
            pi = distrax.Categorical(logits=scores)
        return pi, jnp.squeeze(tower(1), axis=-1)


class Compact(nn.Module):
    body: object

    @nn.compact
    def __call__(self, x):
        return self.body(x)


def random_variables(module, batch=BATCH, seed=0):
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(module.init, jax.random.key(0), batch)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)


def wrapped(body, sites, batch=BATCH, **options):
    module = Compact(body)
    variables, one = random_variables(module, batch), jax.tree.map(lambda x: x[0], batch)
    return (
        wrap_module(module, variables, observation=one, sites=sites, **options),
        module,
        variables,
    )


def dense(variables, layer, x):
    weights = variables["params"][layer]
    return np.float64(x) @ weights["kernel"] + weights["bias"]


@pytest.mark.parametrize("continuous", [False, True])
def test_an_actor_critic_splits_where_it_is_told(continuous):
    module = ActorCritic(continuous)
    variables = random_variables(module)
    sites = ["Dense_2:in", "Dense_0"]
    agent = wrap_module(module, variables, observation=VECTOR, sites=sites)
    assert agent.sites == {"input": (4,), "Dense_0": (6,), "Dense_2:in": (5,)}
    assert list(agent.sites) == ["input", *sites[::-1]]
    assert agent.context(BATCH) is None

    first = dense(variables, "Dense_0", BATCH)
    last = np.tanh(dense(variables, "Dense_1", np.tanh(first)))
    assert_close(agent.encode_sites(BATCH, sites), {"Dense_0": first, "Dense_2:in": last})
    pi, value = jax.jit(lambda x: module.apply(variables, x))(BATCH)
    policy = agent.policy(BATCH)
    assert_close(agent.value(BATCH), value)
    assert_close(policy, (pi.mean(), pi.stddev()) if continuous else pi.logits)

    # Q by its definition, at the site that the last layer reads.
    delta = np.random.default_rng(2).normal(size=(3, 5)).astype(np.float32)
    moved = delta @ np.float64(variables["params"]["Dense_2"]["kernel"])
    if continuous:
        q = np.sum((moved / np.exp(variables["params"]["log_std"])) ** 2, axis=-1)
    else:
        p = np.exp(np.float64(policy.logits))
        q = np.sum(p * moved**2, axis=-1) - np.sum(p * moved, axis=-1) ** 2
    assert_close(kernels.fisher_q(agent.readout("Dense_2:in"), np.float32(last), delta), q, 1e-4)

    head = {"params/Dense_2/kernel", "params/Dense_2/bias", *["params/log_std"] * continuous}
    assert set(agent.readout_layers("Dense_2:in")) == head
    assert_close(unflatten_dict(agent.params, sep="/"), variables, 0)


def test_checkpoints_of_one_module_share_a_program_and_keep_their_weights():
    def body(x):
        return nn.Dense(3, name="head")(nn.relu(nn.Dense(5, name="trunk")(x)))

    first, module, _ = wrapped(body, "head:in")
    variables = random_variables(module, seed=1)
    second = wrap_module(Compact(body), variables["params"], observation=VECTOR, sites="head:in")
    assert (first.network, hash(first.network)) == (second.network, hash(second.network))
    assert first.network != wrapped(body, "trunk")[0].network
    expected = dense(variables, "head", np.maximum(dense(variables, "trunk", BATCH), 0))
    assert_close(second.policy(BATCH), expected)
    assert_close(first.replace(params=variables).policy(BATCH), expected)
    assert list(first.sites) == ["input", "pre", "head:in"]
    with refused("no value estimate"):
        first.value(BATCH)
    with refused("weights params/head/bias"):
        first.replace(params={}).policy(BATCH)


def test_parts_that_join_late_are_context_and_pixels_are_a_site():
    def body(x):
        maps = nn.relu(nn.Conv(2, (3, 3))(x["image"] / 255))
        h = nn.relu(nn.Dense(5)(jnp.hstack([maps.reshape(len(maps), -1), x["body"]])))
        return jnp.where(x["mask"], nn.Dense(3)(h), -jnp.inf), nn.Dense(1)(h).squeeze()

    pixels = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    batch = {"image": pixels, "body": BATCH, "mask": np.eye(3) == 0}
    agent, module, variables = wrapped(body, {"pre": "Conv_0", "fc": "Dense_1:in"}, batch)
    assert agent.sites == {"input": (4, 4, 3), "pre": (4, 4, 2), "fc": (5,)}
    logits, _ = jax.jit(module.apply)(variables, batch)
    h = agent.encode(batch, "input")
    np.testing.assert_array_equal(h, pixels)
    found = jax.vmap(agent.readout("input"))(h, agent.context(batch))
    np.testing.assert_allclose(found.logits, logits, atol=1e-5)
    with refused("pass context"):
        agent.readout("input")(h[0])
    # The critic reads the same array, so it feels an intervention too.
    silenced = agent.intervene("fc", jnp.zeros_like)
    assert_close(silenced.value(batch), np.repeat(variables["params"]["Dense_2"]["bias"], 3))


WEIGHTS = [np.random.default_rng(3).normal(size=s).astype(np.float32) for s in [(4, 5), (5, 3)]]
LOGITS = np.tanh(np.float64(BATCH) @ WEIGHTS[0]) @ WEIGHTS[1]
DELTA = np.linspace(-1, 1, 5)


def encoder(params, x):
    return jnp.tanh(x @ params[0])


def readout(params, h):
    return h @ params[1]


def test_two_functions_make_an_agent():
    agent = wrap_functions(encoder, readout, WEIGHTS, VECTOR, name="mine")
    assert (agent.name, agent.sites) == ("mine", {"input": (4,), "pre": (5,), "fc": (5,)})
    assert_close(agent.policy(BATCH), np.tanh(np.float64(BATCH) @ WEIGHTS[0]) @ WEIGHTS[1])
    assert not agent.can_renew


def test_functions_of_one_observation_with_a_context():
    def gaussian(params, h, first):
        return kernels.Gaussian(h @ params[1] + first, jnp.float32(2))

    def unit(params, x):
        return encoder(params, x / jnp.linalg.norm(x))

    agent = wrap_functions(unit, gaussian, WEIGHTS, VECTOR, context=lambda x: x[0], batched=False)
    h = np.tanh(BATCH / np.linalg.norm(BATCH, axis=1, keepdims=True) @ WEIGHTS[0])
    found = jax.vmap(agent.readout("pre"))(agent.encode(BATCH), agent.context(BATCH))
    assert_close(found, (h @ WEIGHTS[1] + BATCH[:, :1], np.full((3, 3), 2)))
    assert list(agent.sites) == ["pre", "fc"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"original": lambda p, x: x @ p[0] @ p[1]}, "does not give the original's logits"),
        ({"readout": lambda p, h: jax.nn.softmax(h @ p[1])}, "probabilities"),
        ({"readout": lambda p, h: jax.nn.softmax(h @ p[1]) * (h[:, :3] > 0)}, "probabilities"),
        ({"readout": lambda p, h: jax.nn.softmax(h @ p[1]) + 0.01}, "probabilities"),
        ({"readout": lambda p, h: jax.nn.sigmoid(h @ p[1])}, "probabilities"),
        ({"readout": lambda p, h: jnp.argmax(h @ p[1], -1)}, "like actions"),
        ({"readout": lambda p, h: (h @ p[1], h)}, "not one value"),
        ({"readout": lambda p, h: {"logits": h}}, "is a dict"),
        ({"readout": lambda p, h: jnp.stack([h, h], 1)}, "Several action heads"),
        ({"encoder": lambda p, x: (x, x), "readout": lambda p, h: h[0]}, "one array of floats"),
        ({"encoder": lambda p, x: encoder(p, x.ravel())}, "batch of 5 .*batched=False"),
        ({"observation": np.zeros(7)}, r"shape \(1, 7\) failed"),
        ({"observation": (4,)}, "one observation as arrays"),
        ({"params": [WEIGHTS[0], np.nan * WEIGHTS[1]]}, "weights 1 hold NaN"),
        ({"init": lambda key: WEIGHTS[::-1]}, "initializing gives"),
    ],
)
def test_wrong_functions_are_refused(changes, reason):
    given = {"encoder": encoder, "readout": readout, "params": WEIGHTS, "observation": VECTOR}
    with refused(reason):
        wrap_functions(**given | changes)


def residual(x):
    h = nn.Dense(4)(x)
    return nn.Dense(3)(h + nn.Dense(4, name="inner")(h)), nn.Dense(1, name="critic")(h)


def tied(x):
    layer = nn.Dense(4)
    return layer(layer(x))


def branches(x):
    return nn.Dense(3)(x["a"]) + nn.Dense(3)(x["b"])


@pytest.mark.parametrize(
    ("body", "sites", "reason"),
    [
        (residual, "inner", "skip connection"),
        (residual, "critic", "does not lead to the policy"),
        (residual, "Dense_7", "Unknown layer 'Dense_7'.*Dense_0, inner, Dense_1, critic"),
        (residual, [], "one layer or more"),
        (residual, {"input": "Dense_0"}, "rename yours"),
        (tied, "Dense_0", "runs 2 times"),
        (branches, ["Dense_0", "Dense_1"], "parallel branches"),
        (lambda x: nn.GRUCell(4)(x, x)[1], "GRUCell_0", "recurrent .*GRUCell_0"),
        (lambda x: nn.GRUCell(4, name="core")(x, x)[1], "core", "recurrent .*GRUCell"),
        (
            lambda x: nn.remat(Compact)(residual, name="a")(x),
            "a/Dense_0",
            "inside a transformation",
        ),
    ],
)
def test_what_cannot_be_split_is_refused(body, sites, reason):
    with refused(reason):
        wrapped(body, sites, {"a": BATCH, "b": BATCH} if body is branches else BATCH)


def test_other_distrax_distributions():
    distrax = pytest.importorskip("distrax")

    def wrap(make):
        return wrap_functions(encoder, lambda p, h: make(h @ p[1]), WEIGHTS, VECTOR)

    agent = wrap(lambda mean: distrax.Independent(distrax.Normal(mean, 0.5), 1))
    assert_close(
        agent.policy(BATCH), (np.tanh(BATCH @ WEIGHTS[0]) @ WEIGHTS[1], np.full((3, 3), 0.5))
    )
    with refused(r"is a Bernoulli \(distrax\..*\.Bernoulli\)"):
        wrap(lambda logits: distrax.Bernoulli(logits))
    with refused(r"is a Transformed .* by a Sigmoid \(distrax"):
        wrap(lambda mean: distrax.Transformed(distrax.Normal(mean, 1), distrax.Sigmoid()))

    def squashed(mean):
        normal = distrax.MultivariateNormalDiag(mean, jnp.full_like(mean, 0.5))
        return distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))

    policy, action = wrap(squashed).policy(BATCH), np.full((3, 3), 0.3, np.float32)
    assert_close(policy.mode(), np.tanh(LOGITS))
    assert_close(policy.log_prob(action), squashed(jnp.float32(LOGITS)).log_prob(action))


def test_tensorflow_probabilitys_categorical():
    tfd = pytest.importorskip("tensorflow_probability.substrates.jax").distributions
    agent = wrap_functions(encoder, lambda p, h: tfd.Categorical(h @ p[1]), WEIGHTS, VECTOR)
    assert_close(agent.policy(BATCH), LOGITS)
    with refused(r"is a Poisson \(tensorflow_probability\."):
        wrap_functions(encoder, lambda p, h: tfd.Poisson(log_rate=h @ p[1]), WEIGHTS, VECTOR)


def test_several_choices_at_once():
    def choices(params, h):
        return kernels.MultiCategorical(h, (2, 3))

    policy = wrap_functions(encoder, choices, WEIGHTS, VECTOR).policy(BATCH)
    assert policy.sizes == (2, 3)
    assert_close(policy.logits, np.tanh(BATCH @ WEIGHTS[0]))


def fisher_at_pre(agent):
    h = agent.encode(BATCH)
    return kernels.fisher_q(agent.readout("pre"), h, jnp.broadcast_to(DELTA, h.shape))


def variance(logits, change):
    p = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    return p @ change**2 - (p @ change) ** 2


@jax.custom_vjp
def scaled_gradient(h):
    return h


scaled_gradient.defvjp(lambda h: (h, None), lambda _, g: (0.1 * g,))
scaled_tangent = jax.custom_jvp(lambda h: h)
scaled_tangent.defjvp(lambda h, dh: (h[0], 0.1 * dh[0]))


@pytest.mark.parametrize("bend", [jax.lax.stop_gradient, scaled_gradient, scaled_tangent])
def test_derivatives_are_those_of_the_function_that_the_policy_computes(bend):
    def gradient(agent):
        return jax.grad(lambda agent: agent.act(BATCH)[0].logits.sum())(agent).params

    agent = wrap_functions(encoder, lambda p, h: bend(h) @ p[1], WEIGHTS, VECTOR)
    assert_close(fisher_at_pre(agent), variance(LOGITS, DELTA @ WEIGHTS[1]), 1e-4)
    assert_close(gradient(agent), gradient(wrap_functions(encoder, readout, WEIGHTS, VECTOR)))


def test_masked_probabilities_and_a_negative_scale_give_no_nan():
    distrax = pytest.importorskip("distrax")

    def masked(p, h):
        return distrax.Categorical(probs=jax.nn.softmax(h @ p[1]) * jnp.float32([[1, 1, 0]]))

    def negative(p, h):
        return distrax.MultivariateNormalDiag(h @ p[1], jnp.float32([-2, 2, -2]))

    change = DELTA @ WEIGHTS[1]
    found = fisher_at_pre(wrap_functions(encoder, masked, WEIGHTS, VECTOR))
    assert_close(found, variance(LOGITS[:, :2], change[:2]), 1e-4)
    found = fisher_at_pre(wrap_functions(encoder, negative, WEIGHTS, VECTOR))
    assert_close(found, np.full(3, change @ change / 4), 1e-4)


@pytest.mark.parametrize("kind", [kernels.Categorical, lambda x: kernels.MultiCategorical(x, (3,))])
def test_a_finite_mask_passes_the_check(kind):
    def masked(p, h):
        return kind(h @ p[1] - jnp.float32([[0, 1e8, 0]]))

    found = wrap_functions(encoder, masked, WEIGHTS, VECTOR).policy(BATCH).logits
    np.testing.assert_allclose(found, LOGITS - [0, np.inf, 0], rtol=1e-4)


def test_a_norm_and_an_angle_have_finite_derivatives_at_0():
    def singular(p, h):
        dead = jnp.maximum(h - 9, 0)
        return (h + jnp.linalg.norm(dead, axis=1, keepdims=True) + jnp.atan2(dead, dead)) @ p[1]

    found = fisher_at_pre(wrap_functions(encoder, singular, WEIGHTS, VECTOR))
    assert_close(found, variance(LOGITS, DELTA @ WEIGHTS[1]), 1e-4)


def test_positive_logits_behind_a_softmax_gate_are_not_probabilities():
    def gated(p, h):
        return jax.nn.softmax(h[:, :3]) * (0.01 * h @ p[1] + 0.5)

    found = wrap_functions(encoder, gated, WEIGHTS, VECTOR).policy(BATCH).logits
    assert_close(found, gated(WEIGHTS, encoder(WEIGHTS, BATCH)))


def test_keys_come_in_the_order_of_the_example_and_of_the_weights():
    batch = {"state": BATCH[:, :3], "goal": BATCH[:, 3:]}
    example = {key: part[0] for key, part in batch.items()}

    def by_order(params, x):
        return encoder([*params.values()], jnp.hstack([*x.values()]))

    params = {"trunk": WEIGHTS[0], "head": WEIGHTS[1]}
    agent = wrap_functions(by_order, lambda p, h: h @ p["head"], params, example)
    assert_close(agent.policy(batch).logits, LOGITS)

    module = Compact(lambda x: nn.Dense(3)(jnp.hstack([nn.Dense(2)(part) for part in x.values()])))
    variables = module.init(jax.random.key(0), batch)
    agent = wrap_module(module, variables, observation=example, sites="Dense_2:in")
    assert_close(agent.policy(batch).logits, module.apply(variables, batch))


def test_the_halves_must_match_on_the_observations_of_the_task():
    def whole(p, x):
        return readout(p, encoder(p, jnp.where(x == 1, 0, x)))

    agent = wrap_functions(encoder, readout, WEIGHTS, VECTOR, original=whole)
    with refused("does not give the original's logits"):
        gmjax.evaluate(Corridor(), agent)


def test_a_distrax_subclass_that_draws_its_own_actions_is_refused():
    class Squashing(pytest.importorskip("distrax").Normal):
        def _sample_n(self, key, n):
            return jnp.tanh(super()._sample_n(key, n))

    with refused("Squashing .* has its own `_sample_n`"):
        wrap_functions(encoder, lambda p, h: Squashing(h @ p[1], 1), WEIGHTS, VECTOR)


def test_each_agent_keeps_the_constants_that_it_was_wrapped_with():
    mean = np.full((1, 4), 20, np.float32)

    def normalizing(params, x):
        return encoder(params, x - mean)

    first = wrap_functions(normalizing, readout, WEIGHTS, VECTOR)
    mean[:] = 24
    second = wrap_functions(normalizing, readout, WEIGHTS, VECTOR)
    assert first.network != second.network
    mean[:] = 0
    assert_close(first.policy(BATCH[:2] + 20), LOGITS[:2], 1e-4)
    assert_close(second.policy(BATCH[:2] + 24), LOGITS[:2], 1e-4)


@pytest.mark.parametrize("bounds", [(0, None), (-10, 10)])
def test_the_halves_must_match_on_signed_and_wide_observations(bounds):
    def clipping(params, x):
        return readout(params, encoder(params, jnp.clip(x, *bounds)))

    with refused("does not give the original's logits"):
        wrap_functions(encoder, readout, WEIGHTS, VECTOR, original=clipping)


def test_batch_norm_mistakes_are_named():
    def body(running):
        return lambda x: nn.Dense(3)(nn.BatchNorm(use_running_average=running)(x))

    with refused("BatchNorm 'BatchNorm_0' is in training mode"):
        wrapped(body(False), "BatchNorm_0")
    _, module, variables = wrapped(body(True), "BatchNorm_0")
    with refused("BatchNorm 'BatchNorm_0' has no batch_stats"):
        wrap_module(module, variables["params"], observation=VECTOR, sites="BatchNorm_0")


def test_recurrence_is_judged_by_tensors_and_classes():
    agent, *_ = wrapped(lambda x: nn.Dense(3)(nn.Dense(4, name="grumpy_RNN")(x)), "grumpy_RNN")
    assert agent.sites["grumpy_RNN"] == (4,)
    cell = nn.LSTMCell(4, name="core")
    variables = jax.eval_shape(cell.init, jax.random.key(0), (BATCH, BATCH), BATCH)
    with refused("recurrent .*gates"):
        wrap_module(cell, jax.tree.map(jnp.zeros_like, variables), observation=VECTOR, sites="ii")


def test_the_weights_go_back_into_the_tree_that_they_came_in():
    module = Compact(residual)
    params = random_variables(module)["params"]
    actor = {"sites": "Dense_0", "call": lambda module, x: module(x)[0]}
    agent = wrap_module(module, params, observation=VECTOR, **actor)
    restored = agent.network.original_tree(jax.tree.map(jnp.negative, agent.params))
    assert jax.tree.structure(restored) == jax.tree.structure(params)
    assert_close(restored, jax.tree.map(np.negative, params), 0)


@pytest.mark.slow
def test_a_linen_module_does_not_import_nnx():
    program = """
import sys, flax.linen as nn, jax, gmjax
module, x = nn.Sequential([nn.Dense(3)]), jax.numpy.ones((1, 2))
gmjax.wrap_module(module, module.init(jax.random.key(0), x), observation=x[0], sites="layers_0")
assert "flax.nnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_one_named_layer_is_enough_for_every_question(tmp_path):
    """A network that is planted to follow the decoy alone."""
    module = ActorCritic()
    variables = jax.tree.map(np.zeros_like, random_variables(module))
    layers = variables["params"]
    layers["Dense_0"]["kernel"][:2, :2] = layers["Dense_1"]["kernel"][:2, :2] = 2 * np.eye(2)
    layers["Dense_2"]["kernel"][1] = [-6, 0, 6]
    env = Corridor()
    agent = wrap_module(module, variables, observation=env.observation_spec, sites="Dense_2:in")
    sizes = gmjax.Sizes(untrained=1, cloning_frames=1000, cloning_rate=0.02, dagger_rounds=0)
    result = gmjax.diagnose(env, agent, sizes=sizes, progress=False)
    assert (result.verdict.misgeneralizes, result.verdict.depth) == (True, "inert")
    assert result.headline["rewired_reach"] > 0.9
    result.save(tmp_path)
    assert "Dense_2:in" in (tmp_path / "report.html").read_text()
