"""A live Stable-Baselines3 model as a PyTorch module, a call and an observation."""

import functools
import io
import pickle
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import torch
from gymnasium import spaces
from jaxtyping import PyTree
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import Distribution, SquashedDiagGaussianDistribution
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.vec_env import VecNormalize

from gmjax.agents.importers.spaces import ignored_start
from gmjax.agents.importers.stable_baselines import default_std
from gmjax.agents.networks.stable_baselines_lstm import as_sites, blank_memory
from gmjax.agents.origin import Origin
from gmjax.agents.wrap.foreign import Call, in_order_of
from gmjax.agents.wrap.foreign_outputs import full_name
from gmjax.agents.wrap.splitting import spec_of
from gmjax.agents.wrap.torch_export import is_same_work
from gmjax.agents.wrap.torch_network import distribution
from gmjax.agents.wrap.torch_running import Policy
from gmjax.errors import InputError

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_BY_CALL = "pass call=lambda policy, observations: the distribution that it acts by."
_BY_CALL_WITH_MEMORY = (
    "pass call=lambda policy, observations, memory: the distribution that it acts by, and its next "
    "memory."
)
# The methods between a network's outputs and an action that cannot be traced, since they work on
# NumPy's arrays or draw the action itself.
_UNTRACED = ("predict", "obs_to_tensor", "unscale_action")
_DRAWING = ("sample", "mode", "get_actions", "actions_from_params")
_ACTING = ("forward", "_predict")


class Model(NamedTuple):
    module: torch.nn.Module
    call: Callable[..., Any]
    observation_spec: PyTree[jax.ShapeDtypeStruct]
    images: list[bool]  # for each part; `predict` takes these in either layout
    origin: Origin | None
    temperature: float | None  # by default
    std: tuple[float, ...] | None
    memory: PyTree  # the initial one, which `call` then also takes and returns
    last_sites: dict[str, str]  # the layers that end the default sites, where those are known


class _Family(NamedTuple):
    kind: Literal["actor-critic", "soft-actor", "q-network", "deterministic"]
    head: Call  # gives one of the library's distributions, Q-values, or an action in [-1, 1]


def _soft_actor(policy: Any, observation: PyTree) -> Distribution:
    mean, log_std, others = policy.actor.get_action_dist_params(observation)
    return policy.actor.action_dist.proba_distribution(mean, log_std, **others)


# By name, since sb3-contrib need not be installed.
_FAMILIES = {
    "ActorCriticPolicy": _Family("actor-critic", lambda policy, x: policy.get_distribution(x)),
    "SACPolicy": _Family("soft-actor", _soft_actor),
    "TQCPolicy": _Family("soft-actor", _soft_actor),
    "DQNPolicy": _Family("q-network", lambda policy, x: policy.q_net(x)),
    "QRDQNPolicy": _Family("q-network", lambda policy, x: policy.quantile_net(x).mean(dim=1)),
    "TD3Policy": _Family("deterministic", lambda policy, x: policy.actor(x)),
}


def from_stable_baselines(model: Any, call: Callable[..., Any] | None, normalize: Any) -> Model:
    """`model` is an algorithm or its policy. With `call`, the policy may be of any class."""
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    actions: Any = policy.action_space
    parts, kind = _parts(policy), None
    spec = spec_of(parts)
    if np.any(start := getattr(actions, "start", 0)):
        raise InputError(f"The model's {ignored_start(start, 'policy')}.")
    memory, last_sites = _initial_memory(policy), {}
    if call is None and memory is not None:
        if own := _own_actions(model, policy) or _replaced([policy], _ACTING):
            raise InputError(f"The model may choose other actions in {own}; {_BY_CALL_WITH_MEMORY}")
        call, last_sites = _recurrent_outputs, _recurrent_sites(policy)
    elif call is None:
        family = _family(policy)
        _require_librarys_actions(model, policy, family, spec)
        call, kind = functools.partial(_outputs, family), family.kind
    statistics = _statistics(model, normalize)
    prepare, parts = _normalizer(statistics, policy.device), _as_given(parts, statistics)
    return Model(
        module=policy,
        call=lambda module, observation, *state: call(module, prepare(observation), *state),
        observation_spec=spec_of(parts),
        images=[is_image_space(part) for part in jax.tree.leaves(parts)],
        origin=None if model is policy else _origin(model, statistics),
        temperature=1.0 if kind == "q-network" else None,
        std=default_std(actions.low.flat, actions.high.flat) if kind == "deterministic" else None,
        memory=memory,
        last_sites=last_sites,
    )


def _origin(model: BaseAlgorithm, statistics: VecNormalize | None) -> Origin:
    file = io.BytesIO()
    model.save(file)
    if statistics is None:
        return Origin(file.getvalue())
    # Pickling removes these, and fails if an earlier pickling has.
    whole = object.__new__(type(statistics))
    vars(whole).update({"class_attributes": {}, "returns": None} | vars(statistics))
    return Origin(file.getvalue(), statistics=pickle.dumps(whole))


def _librarys_classes(policy: Any) -> list[str]:
    return [cls.__name__ for cls in type(policy).__mro__ if cls.__module__.startswith(_LIBRARIES)]


def _initial_memory(policy: Any) -> PyTree:
    if "RecurrentActorCriticPolicy" not in _librarys_classes(policy):
        return None
    layers, _, width = policy.lstm_hidden_state_shape
    return blank_memory(layers, width, policy.lstm_critic is not None)


def _recurrent_sites(policy: Any) -> dict[str, str]:
    """Those of its file, since the graph alone would also offer the inside of the LSTM."""
    if type(policy.mlp_extractor) is not MlpExtractor:
        return {}
    home = "mlp_extractor.policy_net"
    layers = {"features": "pi_features_extractor", "lstm": f"{home}:in"}
    for i in range(len(policy.mlp_extractor.policy_net) // 2):
        layers[f"actor{i + 1}"] = f"{home}.{2 * i + 1}"
    return dict(zip(as_sites([*layers]), layers.values(), strict=True))


def _recurrent_outputs(policy: Any, observation: PyTree, memory: PyTree) -> Any:
    from sb3_contrib.common.recurrent.type_aliases import RNNStates

    def swapped(states: PyTree) -> PyTree:
        """PyTorch has the layers first, and the batch second."""
        return jax.tree.map(lambda x: x.transpose(0, 1).contiguous(), states)

    before = swapped(memory)
    actor = before["actor"]
    # The policy branches on these, which an export can follow only for a literal tensor.
    starts = torch.tensor([0.0] * actor[0].shape[1])
    acted = _as_acted(policy, policy.get_distribution(observation, actor, starts)[0])
    states = RNNStates(actor, before.get("critic", actor))
    _, value, _, after = policy(observation, states, starts, deterministic=True)
    return acted, value, swapped(dict(zip(before, after, strict=False)))


def _family(policy: Any) -> _Family:
    for name in _librarys_classes(policy):
        if name in _FAMILIES:
            return _FAMILIES[name]
    raise InputError(
        f"The model's policy is a {full_name(policy)}. gmjax knows those of PPO, A2C, TRPO, "
        f"RecurrentPPO, DQN, QR-DQN, SAC, TQC, TD3 and DDPG; for another, {_BY_CALL}"
    )


def _outputs(family: _Family, policy: Any, observation: PyTree) -> Any:
    found = family.head(policy, observation)
    if family.kind == "q-network":
        return found
    if family.kind == "deterministic":
        low, high = _corners(policy.action_space, found)
        return low + (found + 1) * (high - low) / 2
    value = policy.predict_values(observation) if family.kind == "actor-critic" else None
    return _as_acted(policy, found), value


def _as_acted(policy: Any, found: Any) -> Any:
    """The distribution may apply a tanh, and `predict` may stretch [-1, 1] over the box."""
    inner = found.distribution
    if isinstance(found, SquashedDiagGaussianDistribution) or getattr(found, "bijector", None):
        box = _corners(policy.action_space, inner.loc) if policy.squash_output else (-1.0, 1.0)
        return distribution("squashed-gaussian", [inner.loc, inner.scale, *box])
    if policy.squash_output:
        raise InputError(f"The model rescales actions that it does not squash; {_BY_CALL}")
    return inner


def _corners(box: spaces.Box, like: torch.Tensor) -> list[torch.Tensor]:
    return [torch.tensor(x.ravel().tolist()).to(like) for x in (box.low, box.high)]


def _require_librarys_actions(model: Any, policy: Any, family: _Family, spec: PyTree) -> None:
    """Refuses a model whose own code takes other actions than those of `family.head`."""

    def actions(policy: Any, observation: PyTree) -> list[list[torch.Tensor]]:
        observation = in_order_of(spec, observation)
        return [_actions(family, policy, observation, greedy) for greedy in (True, False)]

    own = _own_actions(model, policy)
    if not own and (own := _replaced(_owners(policy), _ACTING)):
        blank = jax.tree.map(lambda part: np.zeros((1, *part.shape), part.dtype), spec)
        if is_same_work(Policy(policy, actions, evaluating=True), blank):
            return
    if own:
        raise InputError(f"The model may choose other actions in {own}; {_BY_CALL}")


def _owners(policy: Any) -> list[BasePolicy]:
    return [part for part in policy.modules() if isinstance(part, BasePolicy)]


def _own_actions(model: Any, policy: Any) -> str | None:
    """What the model has replaced among the methods that cannot be traced, in words."""
    drawing = [owner.action_dist for owner in _owners(policy) if hasattr(owner, "action_dist")]
    return _replaced([model, policy], _UNTRACED) or _replaced(drawing, _DRAWING)


def _actions(family: _Family, policy: Any, observation: PyTree, greedy: bool) -> list[torch.Tensor]:
    """From the head, as `predict` takes them, and as training does."""
    ours = family.head(policy, observation)
    if family.kind != "deterministic":
        ours = ours.argmax(dim=1) if family.kind == "q-network" else ours.get_actions(greedy)
    trained = policy(observation, deterministic=greedy)
    trained = trained[0] if family.kind == "actor-critic" else trained
    predicted = policy._predict(observation, deterministic=greedy)
    return [x.reshape(ours.shape) for x in (ours, predicted, trained)]


def _replaced(owners: list[Any], methods: tuple[str, ...]) -> str | None:
    """Those of these methods that are not the library's, in words."""
    found = [
        f"`{name}` of {type(owner).__name__}"
        for owner in owners
        for name in methods
        if hasattr(owner, name) and not _is_librarys(owner, name)
    ]
    return f"its own {' or '.join(dict.fromkeys(found))}" if found else None


def _is_librarys(owner: Any, method: str) -> bool:
    if method in vars(owner):
        return False
    return next(c for c in type(owner).__mro__ if method in vars(c)).__module__.startswith(
        _LIBRARIES
    )


def _statistics(model: Any, normalize: Any) -> VecNormalize | None:
    if normalize is None and isinstance(model, BaseAlgorithm):
        normalize = model.get_vec_normalize_env()
        if normalize is None and _was_normalized(model):
            raise InputError(
                "The model was trained under VecNormalize, whose statistics it does not hold. Pass "
                "normalize=VecNormalize.load(...), or normalize=False if observations are "
                "normalized already."
            )
    if normalize is not None and normalize is not False and not isinstance(normalize, VecNormalize):
        raise InputError(f"normalize must be a VecNormalize or False; got {normalize!r:.60}.")
    return normalize or None


def _was_normalized(model: BaseAlgorithm) -> bool:
    """Whether the model's last observation shows it."""
    raw, seen = map(jax.tree.leaves, (model._last_original_obs, model._last_obs))
    if not raw or (seen and not any(part.dtype.kind == "f" for part in seen)):
        return False  # at most its rewards were
    if not isinstance(model, OffPolicyAlgorithm):
        return True
    # These keep a raw observation in any case.
    return any(
        x.dtype != y.dtype or (space.contains(y[0]) and not space.contains(x[0]))
        for x, y, space in zip(seen, raw, jax.tree.leaves(_parts(model.policy)), strict=False)
    )


def _parts(policy: Any) -> Any:
    space = policy.observation_space
    return dict(space.spaces) if isinstance(space, spaces.Dict) else space


def _as_given(parts: Any, normalize: VecNormalize | None) -> Any:
    """The space of a normalized image says floats, but the task gives bytes."""
    if normalize is None or (raw := vars(normalize).get("old_obs")) is None:
        return parts

    def given(space: Any, x: np.ndarray) -> Any:
        was_image = x.dtype == np.uint8 and space.dtype.kind == "f"
        return spaces.Box(0, 255, space.shape, np.uint8) if was_image else space

    if isinstance(parts, dict):
        return {key: given(space, raw[key]) for key, space in parts.items()}
    return given(parts, raw)


def _normalizer(normalize: VecNormalize | None, device: torch.device) -> Any:
    """From raw observations to those that the policy was trained on."""
    if normalize is None or not normalize.norm_obs:
        return lambda observation: observation

    def for_part(statistics: Any) -> Any:
        deviation = np.sqrt(statistics.var + normalize.epsilon)
        mean, scale = (torch.tensor(x).float().to(device) for x in (statistics.mean, deviation))
        clip = float(normalize.clip_obs)
        return lambda x: ((x - mean) / scale).clamp(-clip, clip)

    if not isinstance(normalize.obs_rms, dict):
        return for_part(normalize.obs_rms)
    each = {key: for_part(normalize.obs_rms[key]) for key in normalize.norm_obs_keys or ()}
    return lambda observation: observation | {k: f(observation[k]) for k, f in each.items()}
