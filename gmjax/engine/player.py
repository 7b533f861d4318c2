"""What chooses the actions of a batch of episodes.

A `Player` is the part that is compiled: a network, and which ways of interfering with it there are.
A `Role` is data: how much of each interference one episode gets. Plain play is the default role, so
one program serves every question about one environment and one architecture.

Choosing has two halves. `see` is costly and depends on a world alone, so the engine does it once
for each distinct world. `choose` is cheap, and depends on the episode.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import last_two_sites
from gmjax.agents.network import HasContext
from gmjax.agents.observations import batch_spec
from gmjax.engine.encoding import last_site, read_out_each, read_out_one
from gmjax.engine.rows import length, take
from gmjax.engine.trunks import Stepper
from gmjax.envs.actions import ActionSpace
from gmjax.envs.contract import Env, select
from gmjax.kernels import Distribution
from gmjax.runtime.pytrees import register_record

SLOTS = 6  # readouts that play at once; a fixed number, so that all trunks share one program
_WANDER = 0.1  # weight of every action beside those of `progress`, which alone can get stuck


class Role(NamedTuple):
    """How an episode departs from plain play. Each entry is for all episodes, or one for each."""

    dose: Any = 0.0  # of d(s), the activation under evidence for the goal less that for the proxy
    vector: Any = 0.0  # added to the activation as well
    resized: Any = False  # the vector is scaled by the length of d(s), at every step
    goal_blind: Any = False  # d(s) is built with the goal's cue removed from both of its worlds
    cue_removed: Any = False  # from what the agent sees
    misled: Any = False  # it sees the world under the first goal edit
    readout: Any = -1  # which of the player's readouts acts in place of the agent's own
    scripted: Any = False  # the player's script acts in place of the agent
    noise: Any = 0.0  # the share of random actions beside the top one; from 1 on, chance alone
    magnified: Any = 0.0  # beside a shadow: times the gains of logits that the real world brings


class Readouts(NamedTuple):
    """Other layers after the agent's last site but one. They act greedily."""

    layers: PyTree  # stacked over `SLOTS`
    used: Int[np.ndarray, ""]  # how many of the slots
    linear: tuple[Array, Array]  # a weight and a bias, which have the index `SLOTS`

    @classmethod
    def of(cls, agent: Agent, others: Sequence[Agent] = (), linear: Any = None) -> Self:
        """The layers of `others`, which share the trunk of `agent`."""
        names = agent.readout_layers(early_site(agent))
        slots = [{x: one.params[x] for x in names} for one in [*others, *[agent] * SLOTS][:SLOTS]]
        layers = jax.tree.map(lambda *each: np.stack(each), *slots)
        linear = blank_linear(agent) if linear is None else linear
        return jax.device_put(cls(layers, np.array(len(others), np.int32), jax.device_get(linear)))


class Seen(NamedTuple):
    """What the network makes of one world: its policy, or else what a push must be added to."""

    policy: Distribution | None = None
    h: Any = None  # at the player's site
    context: PyTree = None
    actions: Array | None = None  # of each readout
    finite: Bool[Array, "*n"] | None = None  # whether all their policies were
    memory: PyTree = None  # for the next step


class Choice(NamedTuple):
    """Two policies for each episode, since the agent's may be of another kind."""

    own: Distribution
    given: Distribution  # by a script, a readout or noise
    is_given: Bool[Array, " n"]
    finite: Bool[Array, " n"]


COMPILED_IN = ("site", "steers", "hides", "misleads", "script", "test")
_PLAIN = Role()


@dataclasses.dataclass(frozen=True, eq=False)
class Player:
    """Who plays. A part that is left out costs nothing, and no role may ask for it."""

    agent: Agent | None = None
    site: str | None = None  # where pushes are added
    steers: bool = False  # whether d(s) can be built
    misleads: bool = False  # whether a steered episode can be `misled`
    hides: bool = False  # whether the cue can be removed; `steers` and `readouts` imply it
    script: Any = None  # "goal" or "proxy": where the environment's advice leads
    readouts: Readouts | None = None  # they need a `site` too
    push_of_world: Callable[[PyTree], Array] | None = None  # in place of the role's vector
    sharpness: Any = 1.0  # a factor on the agent's logits
    role: Role | None = _PLAIN
    test: int | None = None  # the index of a behaviour test, through whose lens the agent sees

    @classmethod
    def guided(cls, target: str | None) -> Self:
        """Toward the goal or the proxy as far as the environment tells the way; else at random."""
        return cls(script=target, role=Role(scripted=bool(target), noise=float(not target)))

    @property
    def name(self) -> str:
        """For an error's message."""
        role: Any = self.role
        if self.agent is not None and not np.all(_without_agent(role)):
            return f"Agent {self.agent.name!r}"
        return "The teacher" if np.any(role.scripted) else "A random policy"

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def playing(self, **role: Any) -> Self:
        """With these entries of its role changed."""
        return self.replace(role=(self.role or _PLAIN)._replace(**role))

    def roles(self, count: int) -> Role:
        """One for each episode, always of the same types."""
        role: Any = self.role
        site = self.agent.sites[self.site] if self.agent and self.site else ()

        def each(name: str, default: Any) -> np.ndarray:
            shape = (count, *site) if name == "vector" else (count,)
            kind = jax.dtypes.canonicalize_dtype(type(default))
            return np.broadcast_to(np.asarray(getattr(role, name), kind), shape)

        return Role(*(each(*field) for field in Role._field_defaults.items()))

    # The rest is traced. A shadow is the world of another episode, seen in place of the real one.

    def views(self, env: Env, world: PyTree, role: Role, shadow: PyTree) -> PyTree:
        """The worlds that one episode may have to see now, stacked."""
        views = [world if shadow is None else shadow]
        goal_edits = [edit for edit in env.edits if edit.role == "goal"]
        if goal_edits and (
            self.misleads or (self.readouts is not None and not env.actions.arrives)
        ):
            misled = role.misled & goal_edits[0].applies(world)
            views[0] = select(misled, goal_edits[0].apply(world), world)
        views += env.contrast(world) if self.steers else ()
        hides = self.hides or self.steers or self.readouts is not None
        if hides and env.provides("remove_goal_cue"):
            hidden = zip((role.cue_removed, role.goal_blind, role.goal_blind), views, strict=False)
            views = [select(hide, env.remove_goal_cue(x), x) for hide, x in hidden]
        views += [world] * (shadow is not None)
        return jax.tree.map(lambda like, *each: jnp.stack(each).astype(like.dtype), world, *views)

    def view_count(self, shadowed: bool) -> int:
        return 1 + 2 * self.steers + shadowed

    def needs(self, role: Role, shadowed: bool) -> Bool[Array, "n views"]:
        """Which of its views each episode has to see."""
        contrast = [_is_directed(role)] * 2 * self.steers
        return jnp.stack([~_without_agent(role), *contrast, *[role.magnified != 0] * shadowed], 1)

    def sees_the_world_alone(self, role: Role) -> Bool[Array, " n"]:
        return ~(_is_directed(role) | role.cue_removed | role.misled)

    def stepper(self, count: int) -> Stepper | None:
        agent = cast(Agent, self.agent)
        sites = early_site(agent), self.site or last_site(agent)
        return Stepper(agent, sites, count) if agent.has_memory else None

    def see(
        self, env: Env, stepper: Stepper | None, tables: Any, views: PyTree
    ) -> tuple[Any, Seen]:
        """For a batch of worlds and their memories, with any tables of the `stepper`."""
        agent, frames, memory = cast(Agent, self.agent), jax.vmap(env.render)(views[0]), None
        if self.test is not None and (lens := env.behaviour_tests[self.test].lens):
            frames = jax.vmap(lens)(frames)
        early, last = early_site(agent), last_site(agent)
        if stepper:  # a push changes what this step reads, and is not remembered
            needed = jnp.ones(length(frames), bool)
            tables, (sites, _, memory) = stepper(tables, frames, views[1], needed)
        elif self.site in (None, early, last):
            sites = last_two_sites(agent, frames)
        else:
            sites = agent.encode_sites(frames, (early, self.site))
        return tables, self._seen(env, sites, agent.context(agent.given(frames, views[1])), memory)

    def _seen(self, env: Env, sites: dict[str, Array], context: PyTree, memory: PyTree) -> Seen:
        agent = cast(Agent, self.agent)
        early, last = early_site(agent), last_site(agent)
        if self.site is None:
            return Seen(read_out_each(agent.readout(last), sites[last], context), memory=memory)
        seen = Seen(None, sites[self.site], context, memory=memory)
        if self.readouts is None:
            return seen
        actions, finite = _greedy(env.actions, agent, self.readouts, sites[early], context)
        return seen._replace(actions=actions, finite=finite)

    def choose(self, env: Env, seen: Seen | None, worlds: PyTree, role: Role) -> Choice:
        """For a batch of episodes, from what was seen in the views of each."""
        actions, count = env.actions, length(worlds)
        own = lesson = chance = jax.vmap(lambda _: actions.at_random())(role.noise)
        if seen is not None:
            own = jax.vmap(functools.partial(self.policy, env))(seen, worlds, role)
            lesson = actions.lesson(own)
        if self.script:
            advice = functools.partial(advised, env, self.script, worlds)
            scripted = jax.lax.cond(role.scripted.any(), advice, lambda: chance)
            lesson = where(role.scripted, scripted, lesson)
        given = where(role.noise > 0, actions.wandering(lesson, jnp.minimum(role.noise, 1)), lesson)
        given, finite = where(role.noise >= 1, chance, given), own.is_finite()
        if seen is not None and seen.actions is not None and seen.finite is not None:
            action = seen.actions[jnp.arange(count), 0, role.readout]
            given = where(role.readout >= 0, actions.certain_of(action), given)
            finite &= (role.readout < 0) | seen.finite[:, 0]
        is_given = role.scripted | (role.noise > 0) | (role.readout >= 0)
        finite = (finite | _without_agent(role)) & (~is_given | given.is_finite())
        return Choice(own, given, is_given, finite)

    def policy(self, env: Env, seen: Seen, world: PyTree, role: Role) -> Distribution:
        """The agent's own in one episode, under its push."""
        if seen.h is None:
            views: Any = env.actions.sharpened(seen.policy, self.sharpness)
            if length(views) == 1 or not env.actions.arrives:
                return take(views, 0)
            shadow, real = views.logits
            drawn = env.actions.magnified(shadow, real, role.magnified)
            return where(role.magnified != 0, drawn, take(views, 0))
        push = self.push_of_world(world) if self.push_of_world else role.vector
        if self.steers:
            d = jnp.where(_is_directed(role), seen.h[1] - seen.h[2], 0)
            push = jnp.where(role.resized, jnp.linalg.norm(d.ravel()), 1) * push + role.dose * d
        agent: Any = self.agent
        pushed = read_out_one(agent.readout(self.site), seen.h[0] + push, take(seen.context, 0))
        return env.actions.sharpened(pushed, self.sharpness)


register_record(Player, lambda field: field.name not in COMPILED_IN)


def advised(env: Env, target: Any, worlds: PyTree) -> Distribution:
    """The oracle's policy, or else one that mostly takes the actions of `progress`."""

    def wishes(world: PyTree) -> Array:
        if target == "goal" and env.provides("oracle"):
            return env.oracle(world).astype(jnp.float32)
        return _WANDER + env.progress(world, target)

    return env.actions.scripted(jax.vmap(wishes)(worlds))


def where(rows: Bool[Array, "*n"], if_true: PyTree, if_false: PyTree) -> PyTree:
    """Row by row."""

    def chosen(x: Array, y: Array) -> Array:
        return jnp.where(rows.reshape(*rows.shape, *[1] * (x.ndim - rows.ndim)), x, y)

    return jax.tree.map(chosen, if_true, if_false)


def early_site(agent: Agent) -> str:
    """The site that rewiring starts from: "pre" in our networks."""
    return agent.network.site_names[-2:][0]


def blank_linear(agent: Agent) -> tuple[np.ndarray, np.ndarray]:
    """The weight and the bias of one layer on the early site and the body state, all 0."""
    one = batch_spec(agent.network.observation_spec)
    context, policy = jax.eval_shape(_context_and_policy, agent, one)
    width = math.prod(agent.sites[early_site(agent)])
    width += sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(context))
    return np.zeros((width, policy.size), np.float32), np.zeros(policy.size, np.float32)


def body_state(agent: Agent, context: PyTree) -> PyTree:
    """What a linear readout may read beside its site: neither the frame nor the memory."""
    if not agent.has_memory:
        return context
    joined = agent.network.context(context) if isinstance(agent.network, HasContext) else None
    memory = set(map(id, jax.tree.leaves(context[1])))
    return [part for part in jax.tree.leaves(joined) if id(part) not in memory]


def read_linearly(actions: ActionSpace, weights: PyTree, h: Array, context: PyTree) -> Distribution:
    """For one state."""
    inputs = jnp.concatenate([x.ravel().astype(h.dtype) for x in jax.tree.leaves((h, context))])
    return actions.from_scores(jnp.dot(inputs, weights[0], precision="highest") + weights[1])


def _context_and_policy(agent: Agent, observation: PyTree) -> tuple[PyTree, Distribution]:
    return body_state(agent, agent.context(observation)), agent.policy(observation)


def _greedy(
    actions: ActionSpace, agent: Agent, readouts: Readouts, h: Array, context: PyTree
) -> tuple[Array, Bool[Array, " n"]]:
    """Each readout's action, as [n, readouts, ...], and whether all their policies are finite."""

    def add(slot: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        other = agent.replace(params={**agent.params, **take(readouts.layers, slot)})
        policy = read_out_each(other.readout(early_site(agent)), h, context)
        return found[0].at[:, slot].set(policy.mode()), found[1] & policy.is_finite()

    read = functools.partial(read_linearly, actions, readouts.linear)
    linear = jax.vmap(read)(h, body_state(agent, context))
    first = jnp.repeat(linear.mode()[:, None], SLOTS + 1, axis=1), linear.is_finite()
    return jax.lax.fori_loop(0, readouts.used, add, first)


def _is_directed(role: Role) -> Bool[Array, "*n"]:
    return (role.dose != 0) | role.resized


def _without_agent(role: Role) -> Any:
    return role.scripted | (role.noise >= 1)
