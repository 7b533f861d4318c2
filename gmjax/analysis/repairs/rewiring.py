"""New readouts on a frozen trunk: training them by cloning, and playing them on unseen levels."""

import functools
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import Encoded, encode, read_out_batch
from gmjax.analysis.engine.rollouts import Outcomes, Policy, outcomes, play
from gmjax.analysis.engine.rows import Memo, blocks, concatenate, length, take
from gmjax.analysis.repairs.curriculum import Curriculum, gather
from gmjax.analysis.study import Study
from gmjax.envs.contract import Discrete
from gmjax.errors import InputError
from gmjax.training.cloning import Student, clone

_MAX_ACTIVATION_BYTES = 20 << 30


class Trunk:
    """An agent's layers up to its last two sites, `early` ("pre") and `late` ("fc").

    Each world is encoded once, however many readouts are trained and played on it.
    """

    def __init__(self, study: Study, curriculum: Curriculum, agent: Agent) -> None:
        self.study, self.curriculum, self.agent = study, curriculum, agent
        self.early, self.late = sites = agent.network.site_names[-2:]
        # DAgger holds the data, its last extension and the next one at once.
        rounds = study.sizes.dagger_rounds
        copies = 3 + rounds / 2 if rounds else 1
        needed = (
            4 * copies * length(curriculum.worlds) * sum(np.prod(agent.sites[s]) for s in sites)
        )
        if needed > _MAX_ACTIVATION_BYTES:
            raise InputError(
                f"The cloning data's activations would take {needed / 2**30:.0f} GiB, past the "
                f"limit of {_MAX_ACTIVATION_BYTES >> 30}. Lower cloning_frames."
            )
        self._encode = functools.partial(encode, study.env, agent, sites=sites)
        self._table = Memo(self._encode)
        self._fresh = agent.reinitialized(study.key("new readout")).params

    @functools.cached_property
    def data(self) -> Encoded:
        return self._encode(self.curriculum.worlds)

    def new_readout(self, site: str, trained_from: str | None = None) -> "Readout":
        """The agent's own layers after `site`, untrained; those before `trained_from` stay so."""
        fresh = {layer: self._fresh[layer] for layer in self.agent.readout_layers(site)}
        trained = {layer: fresh[layer] for layer in self.agent.readout_layers(trained_from or site)}
        frozen = self.agent.replace(params={**self.agent.params, **fresh})
        return Readout(self, site, Student(trained, frozen, _own_layers(site)))

    def linear_readout(self) -> "Readout":
        """One linear layer on the early site, which has no capacity to relearn the task."""
        actions = self.study.env.actions
        width = int(np.prod(self.agent.sites[self.early]))
        weights = jnp.zeros((width, actions.size)), jnp.zeros(actions.size)
        apply = _linear_logits if isinstance(actions, Discrete) else _linear_mean
        return Readout(self, self.early, Student(weights, None, apply))

    def native(self) -> Outcomes:
        return self.examine(lambda batch, rows: self._table(batch).policy)

    def examine(self, policy: Policy, greedy: bool = True) -> Outcomes:
        study, states = self.study, self.curriculum.test.states
        key = study.key("rewired actions")
        return outcomes(states, play(study.env, policy, states, key, greedy, study.max_steps))

    def examine_each(self, readouts: dict[str, "Readout"]) -> dict[str, Outcomes]:
        """Greedy, and in one batch, so that the readouts share each step and its encoding."""
        count, each = len(self.curriculum.test), list(readouts.values())

        def policy(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
            encoded, owner = self._table(batch), rows // count
            return concatenate(each[i].read(take(encoded, owner == i)) for i in np.unique(owner))

        states = take(self.curriculum.test.states, np.tile(np.arange(count), len(each)))
        ended = outcomes(
            states, play(self.study.env, policy, states, 0, True, self.study.max_steps)
        )
        return dict(
            zip(readouts, (take(ended, x) for x in blocks(length(states), count)), strict=True)
        )


class Readout:
    """A student on one site of a trunk. As a `Policy`, it maps worlds to action distributions."""

    def __init__(self, trunk: Trunk, site: str, student: Student) -> None:
        self.trunk, self.site, self.student = trunk, site, student

    def __call__(self, batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        return self.read(self.trunk._table(batch))

    def read(self, encoded: Encoded) -> kernels.Distribution:
        return read_out_batch(self.student, encoded.sites[self.site], encoded.context)

    def cloned(self, data: Encoded | None = None, targets: Any = None) -> Self:
        """After training on the curriculum, or on other activations or targets."""
        study, data = self.trunk.study, data or self.trunk.data
        student = clone(
            self.student,
            data.sites[self.site],
            data.context,
            self.trunk.curriculum.targets if targets is None else targets,
            study.key("cloning order"),
            study.sizes.cloning_epochs,
            study.sizes.cloning_rate,
        )
        return type(self)(self.trunk, self.site, student)

    def cloned_without_goal(self) -> Self:
        """The frames lose the goal while the labels stay, so only goal-blind habits are learnt."""
        trunk = self.trunk
        hidden = worlds.each(trunk.study.env, "hide_goal", trunk.curriculum.worlds)
        return self.cloned(trunk._encode(hidden))

    def relabelled(self) -> Self:
        """DAgger: each round the teacher labels the states that the student itself gets into."""
        trunk, readout = self.trunk, self
        study, data, targets = trunk.study, trunk.data, trunk.curriculum.targets
        for round_index in range(study.sizes.dagger_rounds):
            frames = max(1, length(trunk.curriculum.worlds) // 4)
            visited = gather(study, f"dagger {round_index}", [readout], frames, greedy=True)
            data = concatenate([data, trunk._table(visited)])
            targets = concatenate([targets, trunk.curriculum.teacher(visited)])
            readout = readout.cloned(data, targets)
        return readout

    def examine(self, greedy: bool = True) -> Outcomes:
        return self.trunk.examine(self, greedy)

    def as_agent(self) -> Agent:
        frozen = self.student.frozen
        return self.trunk.agent.replace(params={**frozen.params, **self.student.weights})


@functools.cache  # one function for each site, so that all trunks share a compiled program
def _own_layers(site: str) -> Any:
    def apply(weights: PyTree, agent: Agent, h: Array, context: PyTree) -> kernels.Distribution:
        readout = agent.replace(params={**agent.params, **weights}).readout(site)
        return readout(h) if context is None else readout(h, context)

    return apply


def _linear_logits(weights: PyTree, frozen: None, h: Array, context: PyTree) -> kernels.Categorical:
    return kernels.Categorical(jnp.dot(h.ravel(), weights[0], precision="highest") + weights[1])


def _linear_mean(weights: PyTree, frozen: None, h: Array, context: PyTree) -> kernels.Gaussian:
    mean = _linear_logits(weights, frozen, h, context).logits
    return kernels.Gaussian(mean, jnp.ones_like(mean))
