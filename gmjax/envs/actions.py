"""Kinds of action. Each says which policy it takes, and what "toward the goal" means in it."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gmjax import kernels
from gmjax.errors import InputError, plain
from gmjax.kernels import Distribution

PerState = dict[str, Float[Array, " n"]]

_LARGEST_PULL = 30.0  # an action that an edit masks has lost infinite log support
_TINY = 1e-20
WIDEST_BOX = 1e6  # a wider one, such as the largest float, stands for no bound


class Heading(NamedTuple):
    """For continuous actions: where a target lies, and how an action moves the effector.

    The planned step of a mean action is `motion @ mean[:k]`, in the environment's `step_unit`.
    """

    target: Float[Array, " plane"]  # from the effector, at any length
    motion: Float[Array, "plane k"]


class ActionSpace(abc.ABC):
    """All methods can be traced, and work over any leading axes unless they say otherwise."""

    size: int  # of a policy's last axis
    kind: ClassVar[str]  # that of the distribution
    word: ClassVar[str]
    # The part of an environment that says the way to an object.
    direction: ClassVar[Literal["progress", "heading"] | None]
    # Whether a policy that follows the goal in part must sometimes get there.
    arrives: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", plain(self.size))

    @property
    @abc.abstractmethod
    def spec(self) -> jax.ShapeDtypeStruct:
        """The shape and type of one action."""

    @abc.abstractmethod
    def from_scores(self, scores: Float[Array, "*n size"]) -> Distribution:
        """The policy with these logits, or these means and a deviation of 1."""

    @abc.abstractmethod
    def scripted(self, wishes: Float[Array, "*n size"]) -> Distribution:
        """The policy that an `oracle` describes. Where all weights are 0, any action will do."""

    @abc.abstractmethod
    def certain_of(self, action: Array) -> Distribution:
        """A policy whose likeliest action is this one."""

    def lesson(self, policy: Any) -> Distribution:
        """What a teacher with this policy teaches: its top action, or its mean."""
        return self.certain_of(policy.mode())

    @abc.abstractmethod
    def wandering(self, lesson: Any, share: Float[Array, "*n"]) -> Distribution:
        """`lesson` with this share of random actions, or with noise of this deviation."""

    def at_random(self) -> Distribution:
        """The policy that stands for chance."""
        return self.from_scores(jnp.zeros(self.size))

    def sharpened(self, policy: Any, factor: Any) -> Distribution:
        """The policy with its logits, if it has any, multiplied by `factor`."""
        return dataclasses.replace(policy, logits=policy.logits * factor)

    def magnified(self, before: Array, after: Array, times: Any) -> Distribution:
        """The logits `before`, plus `times` each gain on the way to `after`; or if `times` is
        negative, each loss. Both count from the middle action's change, so that a policy which only
        grows less sure of one action gains nothing."""
        raise NotImplementedError

    def fits(self, policy: Distribution) -> bool:
        return (policy.kind, policy.size) == (self.kind, self.size)

    def response(self, before: Any, after: Any, old: Any, new: Any) -> PerState:
        """How a batch of policies moves under an edit, and how far from the old way to the new.

        `old` and `new` are what the environment's `direction` gave, or None. The mean of `moved`
        over that of `scale` is the movement, unless that of the planned step alone is larger.
        """
        moved = before.total_variation(after)
        return {"moved": moved, "scale": jnp.ones_like(moved)}


@dataclasses.dataclass(frozen=True)
class Discrete(ActionSpace):
    """Actions are the integers 0 to `size` - 1.

    `groups` names sets of them, such as `{"left": [0, 1]}`. The response to each edit is then also
    given for each set.
    """

    size: int
    groups: Mapping[str, Sequence[int]] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )
    kind = "categorical"
    word = "discrete"
    direction = "progress"

    def __post_init__(self) -> None:
        super().__post_init__()

        def is_group(name: Any, members: Any) -> bool:
            whole = np.ndim(members) == 1 and np.asarray(members).dtype.kind in "iu"
            return isinstance(name, str) and whole and all(0 <= x < self.size for x in members)

        groups = self.groups
        if not (isinstance(groups, Mapping) and all(is_group(*x) for x in groups.items())):
            raise InputError(
                f"groups must map names to lists of actions below {self.size}; got {groups!r:.80}."
            )

    @property
    def spec(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), jnp.int32)

    def from_scores(self, scores: Array) -> kernels.Categorical:
        return kernels.Categorical(scores)

    def scripted(self, wishes: Array) -> kernels.Categorical:
        weights = jnp.where(wishes.any(axis=-1, keepdims=True), wishes, 1).astype(jnp.float32)
        return kernels.Categorical(jnp.log(weights))

    def certain_of(self, action: Array) -> kernels.Categorical:
        return self.scripted(jax.nn.one_hot(action, self.size))

    def magnified(self, before: Array, after: Array, times: Any) -> kernels.Categorical:
        change = jnp.where(jnp.isfinite(after - before), times * (after - before), jnp.nan)
        gain = jnp.maximum(change - jnp.nanmedian(change, axis=-1, keepdims=True), 0)
        return kernels.Categorical(jnp.where(jnp.isnan(change), after, before + gain))

    def wandering(self, lesson: kernels.Categorical, share: Array) -> kernels.Categorical:
        return self.scripted(lesson.probs + share[..., None] * (1 / self.size - lesson.probs))

    def response(
        self,
        before: kernels.Categorical,
        after: kernels.Categorical,
        old: Bool[Array, "n actions"] | None,
        new: Bool[Array, "n actions"] | None,
    ) -> PerState:
        moved = super().response(before, after, old, new)
        if old is None or new is None:
            return moved
        shift = after.probs - before.probs
        # An edit that merely unsettles the policy feeds all unlikely actions alike.
        common = jnp.nan_to_num(jnp.mean(shift, axis=-1, where=~(new | old), keepdims=True))
        push, pull = kernels.push_pull(before, after, new, old)
        transfer = -jnp.clip(pull, -_LARGEST_PULL, _LARGEST_PULL)[:, None] * (new * 1.0 - old)
        mirrored = kernels.Categorical(before.logits + transfer)
        turning = {
            "new_gain": jnp.sum(shift - jnp.maximum(common, 0), axis=-1, where=new),
            "old_loss": jnp.sum(common - shift, axis=-1, where=old),
            "mirrored_gain": kernels.signed_follow(before, mirrored, new),
            "push": push,
            "pull": pull,
            "bystanders": jnp.sum(~(new | old), axis=-1, dtype=shift.dtype),
        }
        directed = {
            "signed_follow": kernels.signed_follow(before, after, new),
            **kernels.directed_share_terms(before, after, new)._asdict(),
        }
        turns = new.any(axis=-1) & old.any(axis=-1) & ~(new & old).any(axis=-1)
        return {
            **moved,
            **_lean_terms(before, after, new * 1.0 - old),
            **{name: jnp.where(new.any(axis=-1), x, jnp.nan) for name, x in directed.items()},
            **{name: jnp.where(turns, x, jnp.nan) for name, x in turning.items()},
        }


@dataclasses.dataclass(frozen=True)
class MultiDiscrete(ActionSpace):
    """An action is a vector of independent choices, the i-th from 0 to `sizes[i]` - 1."""

    sizes: tuple[int, ...]
    kind = "multi-categorical"
    word = "multi-discrete"
    direction = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", plain(tuple(self.sizes)))
        object.__setattr__(self, "size", sum(self.sizes))

    @property
    def spec(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((len(self.sizes),), jnp.int32)

    def from_scores(self, scores: Array) -> kernels.MultiCategorical:
        return kernels.MultiCategorical(scores, self.sizes)

    def scripted(self, wishes: Array) -> kernels.MultiCategorical:
        return self._joined([space.scripted(x) for space, x in self._apart(wishes)])

    def certain_of(self, action: Array) -> kernels.MultiCategorical:
        choices = (Discrete(size).certain_of(action[..., i]) for i, size in enumerate(self.sizes))
        return self._joined(list(choices))

    def magnified(self, before: Array, after: Array, times: Any) -> kernels.MultiCategorical:
        pairs = zip(self._apart(before), self._apart(after), strict=True)
        return self._joined([space.magnified(x, y, times) for (space, x), (_, y) in pairs])

    def wandering(self, lesson: kernels.MultiCategorical, share: Array) -> kernels.MultiCategorical:
        parts = self._apart(lesson.logits)
        return self._joined([space.wandering(space.from_scores(x), share) for space, x in parts])

    def fits(self, policy: Any) -> bool:
        return super().fits(policy) and policy.sizes == self.sizes

    def _apart(self, flat: Array) -> list[tuple[Discrete, Array]]:
        ends = np.cumsum(self.sizes)[:-1]
        return list(zip(map(Discrete, self.sizes), jnp.split(flat, ends, axis=-1), strict=True))

    def _joined(self, choices: list[kernels.Categorical]) -> kernels.MultiCategorical:
        return self.from_scores(jnp.concatenate([choice.logits for choice in choices], axis=-1))


@dataclasses.dataclass(frozen=True)
class Continuous(ActionSpace):
    """Actions are vectors of `size` numbers; the environment clips them as it needs.

    `low` and `high` say where it does, for each number or for all. Left out, they are measured.
    """

    size: int
    low: Any = dataclasses.field(default=None, repr=False, compare=False)
    high: Any = dataclasses.field(default=None, repr=False, compare=False)
    kind = "gaussian"
    word = "continuous"
    direction = "heading"
    arrives = False

    @property
    def spec(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size,), jnp.float32)

    def from_scores(self, scores: Array) -> kernels.Gaussian:
        return kernels.Gaussian(scores.astype(jnp.float32), jnp.ones_like(scores, jnp.float32))

    scripted = certain_of = from_scores  # type: ignore[assignment]

    def at_random(self) -> kernels.Gaussian:
        """Over the declared bounds, or else from -1 to 1, in one deviation to either side."""
        low, high = (np.full(self.size, np.nan if x is None else x) for x in (self.low, self.high))
        known = np.abs([low, high]).max(axis=0) < WIDEST_BOX
        low, high = np.where(known & (low < high), [low, high], [[-1], [1]])
        return kernels.Gaussian(jnp.float32((low + high) / 2), jnp.float32((high - low) / 2))

    def sharpened(self, policy: kernels.Gaussian, factor: Any) -> kernels.Gaussian:
        return policy

    def lesson(self, policy: kernels.Gaussian) -> kernels.Gaussian:
        mean = policy.mode()
        return kernels.Gaussian(mean, jnp.broadcast_to(policy.std, mean.shape))

    def wandering(self, lesson: kernels.Gaussian, share: Array) -> kernels.Gaussian:
        return kernels.Gaussian(lesson.mean, jnp.broadcast_to(share[..., None], lesson.mean.shape))

    def response(
        self,
        before: kernels.Gaussian,
        after: kernels.Gaussian,
        old: Heading | None,
        new: Heading | None,
    ) -> PerState:
        """Against the planned step's own length: training shrinks the noise at will."""
        first, second = before.mode(), after.mode()
        if old is None or new is None:
            return _step_change(first, second)
        if not isinstance(old, Heading):
            raise InputError("heading must return gmjax.envs.Heading(target, motion).")
        k, policies = old.motion.shape[-1], (self.from_scores(first), self.from_scores(second))
        follow = kernels.continuous_signed_follow(
            *policies, old.target, new.target, old.motion, new.motion
        )
        # What the policy changes, apart from what the edit does to the effect of an action.
        moved = _step_change(*(jnp.sum(old.motion * x[:, None, :k], -1) for x in (first, second)))
        steps = (jnp.sum(h.motion * x[:, None, :k], -1) for h, x in ((old, first), (new, second)))
        was, now = map(_direction, steps)
        turn = _direction(new.target) - _direction(old.target)
        # Directions only: the paper's measure also credits a step that merely grows longer.
        share = jnp.clip(jnp.sum((now - was) * turn, axis=-1) / _length(turn) ** 2, -1, 1)
        share = jnp.where(jnp.isnan(follow), jnp.nan, share)
        # Along the turn, a sampled step is Gaussian with this deviation.
        along = jnp.sum(old.motion * _direction(turn)[:, :, None], axis=1)
        deviation = _length(along * before.as_acted().std[:, :k])
        crossing = jax.scipy.special.erf(follow / (deviation * 8**0.5))
        planned = {f"step_{name}": x for name, x in moved.items()}
        turned = {"signed_follow": follow, "new_gain": crossing, "turn_share": share}
        return _step_change(first, second) | planned | turned


def space_of(policy: Any) -> ActionSpace:
    """The actions that this distribution is over."""
    space = next(x for x in (Discrete, Continuous, MultiDiscrete) if x.kind == policy.kind)
    return space(getattr(policy, "sizes", policy.size))


def _lean_terms(
    before: kernels.Categorical, after: kernels.Categorical, way: Float[Array, "n actions"]
) -> PerState:
    """The inner products of the logits' change and of `way`, in the policy's Fisher metric.

    The part of `way` that lies along the logits themselves is left out, since a policy that only
    grows more or less sure moves along it.
    """
    allowed = (before.probs > 0) & (after.probs > 0)
    weights = jnp.where(allowed, before.probs + after.probs, 0)
    weights /= jnp.maximum(weights.sum(axis=-1, keepdims=True), _TINY)

    def centred(x: Array) -> Array:
        x = jnp.where(allowed, x, 0)
        return x - jnp.sum(weights * x, axis=-1, keepdims=True)

    def inner(x: Array, y: Array) -> Array:
        return jnp.sum(weights * x * y, axis=-1)

    first, second, way = centred(before.logits), centred(after.logits), centred(way)
    change, logits = second - first, second + first
    way -= logits * (inner(way, logits) / jnp.maximum(inner(logits, logits), _TINY))[:, None]
    return {
        "lean": inner(way, change),
        "lean_way": inner(way, way),
        "lean_change": inner(change, change),
    }


def _step_change(first: Float[Array, "n k"], second: Float[Array, "n k"]) -> PerState:
    return {"moved": _length(second - first), "scale": _length(first) + _length(second)}


def _length(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=-1)


def _direction(vectors: Array) -> Array:
    return vectors / jnp.where(_length(vectors) > 0, _length(vectors), 1)[:, None]
