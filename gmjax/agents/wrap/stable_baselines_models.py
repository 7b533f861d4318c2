"""A live Stable-Baselines3 model as a PyTorch module, a call and an observation."""

import functools
import io
import pickle
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from gymnasium import spaces
from jaxtyping import PyTree
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy

from gmjax.agents.origin import Origin
from gmjax.agents.wrap.foreign import Call
from gmjax.agents.wrap.foreign_outputs import full_name
from gmjax.agents.wrap.torch_network import distribution
from gmjax.errors import InputError


class Model(NamedTuple):
    module: torch.nn.Module
    call: Call
    observation_spec: PyTree[jax.ShapeDtypeStruct]
    images: list[bool]  # for each part; `predict` takes these in either layout
    gives_q_values: bool
    origin: Origin | None


def from_stable_baselines(model: Any, call: Call | None, normalize: Any) -> Model:
    """`model` is an algorithm or its policy. With `call`, the policy may be of any class."""
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    parts = _parts(policy)
    act, statistics = call or _call_for(policy), _statistics(model, normalize)
    prepare = _normalizer(statistics, policy.device)
    canonical = jax.dtypes.canonicalize_dtype
    return Model(
        module=policy,
        call=lambda module, observation: act(module, prepare(observation)),
        observation_spec=jax.tree.map(
            lambda part: jax.ShapeDtypeStruct(part.shape, canonical(part.dtype)), parts
        ),
        images=[is_image_space(part) for part in jax.tree.leaves(parts)],
        gives_q_values=call is None and isinstance(policy, DQNPolicy),
        origin=None if model is policy else _origin(model, statistics),
    )


def _origin(model: BaseAlgorithm, statistics: VecNormalize | None) -> Origin:
    file = io.BytesIO()
    model.save(file)
    return Origin(file.getvalue(), statistics=pickle.dumps(statistics) if statistics else None)


def _call_for(policy: Any) -> Call:
    if isinstance(policy, ActorCriticPolicy):
        return _actor_critic
    if isinstance(policy, DQNPolicy):
        return lambda policy, observation: policy.q_net(observation)
    if isinstance(policy, SACPolicy):
        return _soft_actor
    raise InputError(
        f"The model's policy is a {full_name(policy)}. gmjax knows those of PPO, A2C, DQN and SAC; "
        "for another, pass call=lambda policy, observations: its distribution."
    )


def _actor_critic(policy: Any, observation: PyTree) -> tuple[Any, torch.Tensor]:
    found = policy.get_distribution(observation).distribution
    return _boxed(policy, found), policy.predict_values(observation)


def _soft_actor(policy: Any, observation: PyTree) -> Any:
    mean, log_std, others = policy.actor.get_action_dist_params(observation)
    found = policy.actor.action_dist.proba_distribution(mean, log_std, **others).distribution
    return _boxed(policy, found)


def _boxed(policy: Any, found: Any) -> Any:
    if not policy.squash_output:
        return found
    box = policy.action_space
    low, high = (torch.tensor(x.ravel().tolist()).to(found.loc) for x in (box.low, box.high))
    return distribution("squashed-gaussian", [found.loc, found.scale, low, high])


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


def _normalizer(normalize: VecNormalize | None, device: torch.device) -> Any:
    """From raw observations to those that the policy was trained on."""
    if normalize is None or not normalize.norm_obs:
        return lambda observation: observation

    def for_part(statistics: Any) -> Any:
        deviation = np.sqrt(statistics.var + normalize.epsilon)
        mean, scale = (torch.tensor(x).float().to(device) for x in (statistics.mean, deviation))
        return functools.partial(_normalized, mean, scale, float(normalize.clip_obs))

    if not isinstance(normalize.obs_rms, dict):
        return for_part(normalize.obs_rms)
    each = {key: for_part(normalize.obs_rms[key]) for key in normalize.norm_obs_keys or ()}
    return lambda observation: observation | {k: f(observation[k]) for k, f in each.items()}


def _normalized(mean: torch.Tensor, deviation: torch.Tensor, clip: float, x: torch.Tensor) -> Any:
    return ((x - mean) / deviation).clamp(-clip, clip)
