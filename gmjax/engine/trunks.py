"""An agent's step in two halves: all that its frame alone decides, and all that its memory joins.

Frames repeat far more than memories do, so a table keeps the first half for each distinct frame.
"""

from typing import Any, NamedTuple

import jax
from jax.extend.core import Var
from jaxtyping import Array, Bool, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.observations import batch_spec, measuring_chunk
from gmjax.agents.wrap.dataflow import Dataflow, spec, variables
from gmjax.engine.table import Table, digests, empty_table, looked_up
from gmjax.kernels.chunking import chunked
from gmjax.runtime import backend
from gmjax.runtime.programs import array_digest, equations

_NEW_FRAMES = 16  # at once on a CPU, where all but the first few steps meet hardly any
_COSTLY = {"dot_general", "conv_general_dilated"}


class _Halves(NamedTuple):
    """The traced step, for a batch of one size."""

    flow: Dataflow
    border: list[Var]  # what the first half hands to the second
    aliases: dict[Var, int]  # the place in `border` of each value that the second half reads
    results: Any  # their structure

    @classmethod
    def of(cls, agent: Agent, sites: tuple[str, ...], count: int) -> "_Halves":
        def step(agent: Agent, frames: PyTree, memory: PyTree) -> PyTree:
            return stepped(agent, agent.given(frames, memory), sites, {})

        given = agent, *batch_spec((agent.observation_spec, agent.initial_memory), count)
        program, results = jax.make_jaxpr(step, return_shape=True)(*given)
        flow = Dataflow(program)
        _, frames, memory = jax.tree.unflatten(jax.tree.structure(given), flow.inputs)
        late = flow.downstream(jax.tree.leaves(memory))
        early = flow.downstream(jax.tree.leaves(frames)) - late - set(flow.inputs)
        joining = (x for x in flow.operations(flow.outputs) if late.intersection(x.outvars))
        read = variables([*(value for x in joining for value in x.invars), *flow.outputs])
        read, first = [x for x in read if x in early], _first_alike(flow)
        border = list(dict.fromkeys(first[x] for x in read))
        aliases = {x: border.index(first[x]) for x in read}
        return cls(flow, border, aliases, jax.tree.structure(results))

    def rows(self, count: int) -> list[jax.ShapeDtypeStruct] | None:
        """One row of each array at the border, if all have the batch's axis first."""
        specs = list(map(spec, self.border))
        fits = all(x.shape[:1] == (count,) for x in specs)
        return [x.update(shape=x.shape[1:]) for x in specs] if fits else None

    def run(self, wanted: list[Any], given: PyTree, border: list[Array]) -> list[Array]:
        known = dict(zip(self.flow.inputs, jax.tree.leaves(given), strict=False))
        return self.flow.run(
            wanted, known | {x: border[i] for x, i in self.aliases.items() if border}
        )


def _first_alike(flow: Dataflow) -> dict[Var, Var]:
    """For each value, the first that is computed in the same way. A cell's gates come twice: for
    the policy and for the next memory. The compiler cannot see that through a table."""
    first: dict[Var, Var] = {}
    known: dict[tuple, list[Var]] = {}
    for operation in flow.program.jaxpr.eqns:
        inputs = (
            first.get(x, x) if isinstance(x, Var) else array_digest(x.val) for x in operation.invars
        )
        key = operation.primitive, *operation.params.items(), *inputs
        first |= zip(operation.outvars, known.setdefault(key, operation.outvars), strict=True)
    return first


class Stepper:
    """`stepped` for batches of `count` rows, while a program is being traced."""

    def __init__(self, agent: Agent, sites: tuple[str, ...], count: int) -> None:
        self.agent, self.sites = agent, sites
        self.chunk = min(_NEW_FRAMES if backend.on_cpu() else measuring_chunk(agent.network), count)
        self.early, self.late = (_Halves.of(agent, sites, n) for n in (self.chunk, count))
        self.row = self.late.rows(count)
        work = self.early.flow.program.jaxpr.replace(
            eqns=self.early.flow.operations(self.early.border)
        )
        pays = any(x.primitive.name in _COSTLY for x in equations(work))
        self.splits = pays and self.row is not None and self.row == self.early.rows(self.chunk)

    def table(self, most: int) -> list[Table]:
        """Empty where there is nothing worth keeping."""
        return [empty_table(self.row, most)] if self.splits else []

    def __call__(
        self, tables: list[Table], frames: PyTree, memory: PyTree, needed: Bool[Array, " n"]
    ) -> tuple[list[Table], PyTree]:
        agent, early, late = self.agent, self.early, self.late
        if not tables:
            size, given = measuring_chunk(agent.network), agent.given(frames, memory)
            return [], chunked(lambda x: stepped(agent, x, self.sites, {}), size, given)

        def first_half(frames: PyTree) -> list[Array]:
            return early.run(early.border, (agent, frames), [])

        table, border = looked_up(
            tables[0], first_half, frames, digests(frames), needed, self.chunk
        )
        found = late.run(late.flow.outputs, (agent, frames, memory), border)
        return [table], jax.tree.unflatten(late.results, found)
