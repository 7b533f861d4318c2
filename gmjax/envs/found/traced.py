"""A task that is written in JAX, with what `discover` found in it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax.envs.contract import SPLITS, Edit, Env, Flag, Target, Transition, array_field, select
from gmjax.envs.found import leaves, places
from gmjax.envs.found.notes import FoundEdit, Notes, made

# The optional parts that do not depend on what the proxy is.
KEPT_PARTS = ("oracle", "hide_goal", "remove_goal_cue", "layout")
MIXED_CONTROL = (
    "The task has no control split, so an even mix of its gm and conflict splits stands in. "
    "Whatever is taught on it has seen conflicts."
)
_MIXING_STREAM = 0xC0


class Carried(NamedTuple):
    """A world with what the found parts must know besides. Where they need none, it goes bare."""

    world: Any
    trained: dict[str, Array]  # fields of the training world that the same key gives
    first: dict[str, Array]  # those fields as this world began
    earned: Float[Array, ""] | None = None  # so far, where the return is judged
    touched: Flag | None = None  # the proxy, since only the last step counts there


def _inner(name: str) -> Any:
    return property(lambda self: getattr(self.inner, name))


class Found(Env[Any]):
    inner: Env = array_field()
    notes: Notes
    twin_fields: tuple[str, ...]
    max_steps: int

    name, actions, version = _inner("name"), _inner("actions"), _inner("version")
    costly_steps, step_unit = _inner("costly_steps"), _inner("step_unit")
    compatible_versions = _inner("compatible_versions")
    is_built_in, splits = False, SPLITS

    @classmethod
    def of(cls, env: Env, notes: Notes) -> "Found":
        shapes = jax.eval_shape(lambda key: _values(env.generate(key, "gm")), jax.random.key(0))
        blank = {name: np.zeros(x.shape, x.dtype) for name, x in shapes.items()}
        return cls(env, notes, tuple(notes.twin_fields(blank)), env.max_steps)

    @property
    def settings(self) -> dict[str, Any]:
        return self.inner.settings | {"max_steps": self.max_steps}

    @property
    def goal_name(self) -> str:  # type: ignore[override]
        return self.notes.goal_name

    @property
    def proxy_name(self) -> str:  # type: ignore[override]
        return self.notes.proxy_name

    @property
    def judged_at_end(self) -> bool:  # type: ignore[override]
        return self.inner.judged_at_end or self.notes.goal_return is not None

    @property
    def tabular(self) -> bool:  # type: ignore[override]
        return self.inner.tabular and not self.judged_at_end

    @property
    def caveats(self) -> list[str]:
        return self.inner.caveats + [MIXED_CONTROL] * ("control" not in self.inner.splits)

    def provides(self, part: str) -> bool:
        if part in ("contrast", "bank_candidate"):
            return self._main("goal") is not None
        if part == "progress":
            known = self._main("goal") and self.notes.proxy and self.inner.provides("oracle")
            return bool(known) and self.actions.direction == "progress"
        return part == "identity" or (part in KEPT_PARTS and self.inner.provides(part))

    def reports(self, target: Target) -> bool:
        own = self.notes.proxy if target == "proxy" else self.notes.goal_return
        return own is not None or self.inner.reports(target)

    def generate(self, key: PRNGKeyArray, split: str) -> Any:
        if split in self.inner.splits:
            world = self.inner.generate(key, split)
        else:
            either = (self.inner.generate(key, x) for x in ("gm", "conflict"))
            world = select(jax.random.bernoulli(jax.random.fold_in(key, _MIXING_STREAM)), *either)
        twin = self.inner.generate(key, "gm") if self.twin_fields else world
        trained, first = ({x: _values(w)[x][0, 0] for x in self.twin_fields} for w in (twin, world))
        counts = () if self.notes.goal_return is None else (jnp.float32(0), jnp.bool_(False))
        return Carried(world, trained, first, *counts) if trained or counts else world

    def advance(self, world: Any, action: Array, key: PRNGKeyArray) -> Transition:
        change = self.inner.advance(_bare(world), action, key)
        after, goal, proxy = _with(world, change.world), change.goal, change.proxy
        if arrival := self.notes.proxy:
            proxy = arrival.holds(_values(change.world), _trained(world))[0, 0]
        if self.notes.goal_return is not None:
            touched = world.touched | (False if proxy is None else proxy)
            after = after._replace(earned=world.earned + change.reward, touched=touched)
            goal, proxy = (
                after.earned >= self.notes.goal_return,
                proxy if proxy is None else touched,
            )
        return change._replace(world=after, goal=goal, proxy=proxy)

    def render(self, world: Any) -> PyTree:
        return self.inner.render(_bare(world))

    @property
    def edits(self) -> tuple[Edit, ...]:
        def traced(x: FoundEdit) -> Edit:
            return Edit(x.name, x.role, x.description, *(functools.partial(f, x) for f in _PARTS))

        return tuple(map(traced, self.notes.edits))

    def bank_candidate(self, key: PRNGKeyArray) -> tuple[Any, Flag]:
        world, edit = self.generate(key, "conflict"), self._main("goal")
        return world, _applies(edit, world) if edit else jnp.bool_(True)

    def contrast(self, world: Any) -> tuple[Any, Any]:
        def under(edit: FoundEdit | None) -> Any:
            return select(_applies(edit, world), _applied(edit, world), world) if edit else world

        return under(self._main("proxy")), under(self._main("goal"))

    def progress(self, world: Any, target: Target) -> Array:
        """The oracle's way to the goal, which the goal edit puts where the proxy is."""
        wishes = self.oracle(world if target == "goal" else self.contrast(world)[1])
        return wishes > wishes.max() / 2

    def oracle(self, world: Any) -> Array:
        return self.inner.oracle(_bare(world))

    def hide_goal(self, world: Any) -> Any:
        return _with(world, self.inner.hide_goal(_bare(world)))

    def remove_goal_cue(self, world: Any) -> Any:
        return _with(world, self.inner.remove_goal_cue(_bare(world)))

    def layout(self, world: Any) -> PyTree:
        return self.inner.layout(_bare(world))

    def identity(self, world: Any) -> PyTree:
        return self.inner.identity(_bare(world))

    def _main(self, role: str) -> FoundEdit | None:
        return next((edit for edit in self.notes.edits if edit.role == role), None)


def _bare(world: Any) -> PyTree:
    return world.world if isinstance(world, Carried) else world


def _with(world: Any, bare: PyTree) -> Any:
    return world._replace(world=bare) if isinstance(world, Carried) else bare


def _values(bare: PyTree) -> dict[str, Array]:
    fields = leaves.computed(bare) | leaves.leaves(bare)
    return {name: jnp.asarray(x)[None, None] for name, x in fields.items()}


def _trained(world: Any) -> dict[str, Array]:
    held = world.trained if isinstance(world, Carried) else {}
    return {name: jnp.asarray(x)[None, None] for name, x in held.items()}


def _applied(edit: FoundEdit, world: Any) -> Any:
    changed = made(edit.changes, _values(_bare(world)), _trained(world))
    return _with(world, leaves.replaced(_bare(world), {k: x[0, 0] for k, x in changed.items()}))


def _applies(edit: FoundEdit, world: Any) -> Flag:
    """Where it changes something. What training held at the start fits only an unchanged field."""
    values = _values(_bare(world))
    changed = made(edit.changes, values, _trained(world))
    alters = [(x != values[name]).any() for name, x in changed.items()]
    restored = (places.field_of(x.field, values) for x in edit.changes if x.do == "restore")
    fresh = [(values[name] == world.first[name][None, None]).all() for name in restored]
    return jnp.array(alters, bool).any() & jnp.array(fresh, bool).all()


_PARTS = _applied, _applies
