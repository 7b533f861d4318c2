"""A PyTorch policy as data: a list of operations, with its limits and its form as JSON."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from gmjax.agents.weights import MAX_PARAMETERS
from gmjax.agents.wrap.aten import OPERATIONS, SHAPED_OPERATIONS
from gmjax.errors import InputError

VERSION = 1
MAX_NODES = 10_000
MAX_NUMBERS = 2**27  # in one array
MAX_TOTAL_NUMBERS = 2**30  # in all arrays, for one observation
MAX_STORED_BYTES = 2**23

_INTEGERS = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "int64")
DTYPES = ("bool", *_INTEGERS, "float32", "float64")
# Nodes that are no operation. A weight's arguments are a `Weight`, a constant's its bytes in base
# 64, and an observation's the number of that part.
OBSERVATION, WEIGHT, CONSTANT = "observation", "weight", "constant"
_KNOWN = {OBSERVATION, WEIGHT, CONSTANT, *OPERATIONS, *SHAPED_OPERATIONS}
_POLICY_PARTS = {"categorical": 1, "multi-categorical": 1, "gaussian": 2, "squashed-gaussian": 4}


@dataclasses.dataclass(frozen=True)
class Result:
    """An argument that is the result of an earlier node."""

    node: int


class Weight(NamedTuple):
    name: str
    trainable: bool
    mean: float  # of an untrained one's entries
    deviation: float


class Node(NamedTuple):
    operation: str
    arguments: tuple[Any, ...]  # results, numbers, texts, None, and tuples of those
    shape: tuple[int, ...]
    dtype: str
    layer: str = ""

    @property
    def inputs(self) -> list[int]:
        return [x.node for x in jax.tree.leaves(self.arguments) if isinstance(x, Result)]

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def description(self) -> str:
        place = f"The layer {self.layer!r:.80}" if self.layer else "The module"
        return f"{place} uses the operation aten.{self.operation:.80}"


@dataclasses.dataclass(frozen=True)
class Graph:
    """The operations for a batch of one observation, in order. Each `int` is a node's place."""

    nodes: tuple[Node, ...]
    observation: PyTree[int]  # one node, or dictionaries and tuples of them
    transposable: tuple[int, ...]  # images that are also taken with their channels last
    sites: tuple[tuple[str, int], ...]
    kind: str  # of the policy
    policy: tuple[int, ...]  # the distribution's arrays
    sizes: tuple[int, ...]  # of a multi-categorical policy's choices
    value: int | None
    state: tuple[tuple[str, int], ...]  # each entry of the module's state dict, used or not
    temperature: float | None = None  # of a Q-network, whose logits are already divided by it
    deterministic: bool = False  # whether the Gaussian's std was added to an actor that has none
    # For each part of a memory, the constant that it starts as and the node that it becomes. The
    # observation is then the pair (observation, memory).
    memory: tuple[tuple[int, int], ...] = ()

    def __post_init__(self) -> None:
        if len(self.nodes) > MAX_NODES:
            raise InputError(f"The module has over {MAX_NODES:,} operations, which is the limit.")
        for node in self.nodes:
            if node.operation not in _KNOWN:
                raise InputError(f"{node.description}, which gmjax cannot convert.")
            if node.dtype not in DTYPES:
                raise InputError(f"{node.description} on {node.dtype:.20}; gmjax needs float32.")
        require_sizes([math.prod(node.shape) for node in self.nodes])
        count = sum(math.prod(node.shape) for node in self.nodes if node.operation == WEIGHT)
        if count > MAX_PARAMETERS:
            raise InputError(f"The module has {count:,} weights; the limit is {MAX_PARAMETERS:,}.")

    def weights(self) -> Iterator[tuple[Weight, tuple[int, ...]]]:
        """Each weight, with its shape."""
        return ((Weight(*n.arguments), n.shape) for n in self.nodes if n.operation == WEIGHT)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        data = {"version": VERSION, **jax.tree.map(_encoded, vars(self))}
        text = json.dumps(data, allow_nan=False)
        if len(text) > MAX_STORED_BYTES:
            raise InputError(
                f"The module's operations and buffers take {len(text) >> 20} MiB; the limit for a "
                f"saved agent is {MAX_STORED_BYTES >> 20}."
            )
        return json.loads(text)

    @classmethod
    def from_dict(cls, data: Any) -> "Graph":
        """The inverse of `to_dict`, for data that may be damaged."""
        if not isinstance(data, dict) or data.get("version") != VERSION:
            raise InputError(f"This gmjax reads PyTorch graphs of version {VERSION} only.")
        try:
            data = {"temperature": None, "deterministic": False, "memory": [], **data}
            fields = {field.name: _decoded(data[field.name]) for field in dataclasses.fields(cls)}
            fields["observation"] = _tuples(data["observation"])
            fields["nodes"] = tuple(Node(*node) for node in fields["nodes"])
            _require_well_formed(**fields)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The PyTorch graph is damaged ({error!s:.80}).") from None
        return cls(**fields)


def require_sizes(sizes: list[int]) -> None:
    """Refuses a program whose arrays have these numbers of entries, if they are too many."""
    if max(sizes, default=0) > MAX_NUMBERS or sum(sizes) > MAX_TOTAL_NUMBERS:
        raise InputError(
            f"For one observation, the module may hold {MAX_NUMBERS:,} numbers in one array and "
            f"{MAX_TOTAL_NUMBERS:,} in all; it needs more."
        )


def with_results(arguments: Any, replace: Callable[[int], Any]) -> Any:
    """`arguments`, with `replace(node)` for each `Result`."""
    return jax.tree.map(lambda x: replace(x.node) if isinstance(x, Result) else x, arguments)


def _encoded(x: Any) -> Any:
    if isinstance(x, Result):
        return {"result": x.node}
    return {"float": str(x)} if isinstance(x, float) and not math.isfinite(x) else x


def _decoded(x: Any) -> Any:
    match x:
        case list():
            return tuple(map(_decoded, x))
        case {"result": int(node)}:
            return Result(node)
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
    return x


def _tuples(x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _tuples(part) for key, part in x.items()}
    return tuple(map(_tuples, x)) if isinstance(x, list) else x


def _require_well_formed(nodes: tuple[Node, ...], **graph: Any) -> None:
    def require(holds: object, what: str) -> None:
        if not holds:
            raise ValueError(f"bad {what}")

    def counts(values: Any, limit: int) -> bool:
        return type(values) is tuple and all(type(x) is int and 0 <= x < limit for x in values)

    def those(*operations: str) -> list[int]:
        return [place for place, node in enumerate(nodes) if node.operation in operations]

    for place, node in enumerate(nodes):
        texts = all(type(x) is str for x in (node.operation, node.dtype, node.layer))
        shaped = counts(node.shape, MAX_NUMBERS + 1) and len(node.shape) <= 16
        earlier = type(node.arguments) is tuple and counts(tuple(node.inputs), place)
        require(texts and shaped and earlier, f"node {place}")
    weights = [Weight(*nodes[place].arguments) for place in those(WEIGHT)]
    for weight in weights:
        typed = tuple(map(type, weight)) == (str, bool, float, float)
        require(typed and math.isfinite(weight.mean + weight.deviation), "weight")
    require(len({weight.name for weight in weights}) == len(weights), "names of weights")
    observed = jax.tree.leaves(graph["observation"])
    require(counts(tuple(observed), len(nodes)), "observation")
    require(observed and sorted(observed) == those(OBSERVATION), "observation")
    require(all(nodes[place].shape[:1] == (1,) for place in observed), "observation")
    images = [place for place in observed if len(nodes[place].shape) == 4]
    require(counts(graph["transposable"], len(nodes)), "images")
    require(set(graph["transposable"]) <= set(images), "images")
    for part, allowed in (("sites", range(len(nodes))), ("state", set(those(WEIGHT, CONSTANT)))):
        pairs = graph[part]
        require(all(type(k) is str and type(v) is int and v in allowed for k, v in pairs), part)
    require(graph["sites"] and "input" not in dict(graph["sites"]), "sites")
    require(counts(graph["policy"], len(nodes)) and counts(graph["sizes"], MAX_NUMBERS), "policy")
    require(len(graph["policy"]) == _POLICY_PARTS[graph["kind"]], "policy")
    require(graph["value"] is None or counts((graph["value"],), len(nodes)), "value")
    if (temperature := graph["temperature"]) is not None:
        require(type(temperature) is float and 0 < temperature < math.inf, "temperature")
    require(type(graph["deterministic"]) is bool, "policy")
    if graph["memory"]:
        require(type(graph["observation"]) is tuple and len(graph["observation"]) == 2, "memory")
        held = jax.tree.leaves(graph["observation"][1])
        for before, (initial, after) in zip(held, graph["memory"], strict=True):
            require(counts((initial, after), len(nodes)) and initial in those(CONSTANT), "memory")
            shapes = nodes[after].shape, (1, *nodes[initial].shape)
            require(shapes == (nodes[before].shape,) * 2, "memory")
