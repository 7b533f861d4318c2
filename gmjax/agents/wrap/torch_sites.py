"""What a PyTorch graph's own structure says: where it can be split, and which arrays are maps."""

from collections.abc import Mapping, Sequence

from gmjax.agents.wrap.aten import ON_MAPS, PRODUCTS, REARRANGING
from gmjax.agents.wrap.torch_graph import OBSERVATION, Node
from gmjax.errors import InputError

_ARITHMETIC = {"_to_copy", "add", "sub", "mul", "div", "cat"}


def default_sites(
    nodes: Sequence[Node], policy: Sequence[int], layers: Mapping[int, str], seen: Sequence[int]
) -> dict[str, int]:
    """Each hidden layer that nothing goes round, from the input onward.

    "fc" is the input of the policy's head, and "pre" that of the layer before. An earlier site is
    named for the submodule, among `layers`, whose output it is. Each depends on a part that is
    `seen`, and not on a memory alone.
    """
    above = _observed_ancestors(nodes)
    products = sum(1 << i for i, node in enumerate(nodes) if node.operation in PRODUCTS)
    cuts = [i for i in _cuts(nodes, policy) if any(above[i] >> part & 1 for part in seen)]
    cuts.sort(key=lambda i: (above[i].bit_count(), i), reverse=True)
    after = _products_after(nodes, policy)
    fc = next((i for i in cuts if after[i]), None)
    if fc is None:
        raise InputError("The policy has no layer at which to split it; name one in `sites`.")
    pre = next((i for i in cuts if above[fc] >> i & 1 and after[i] > after[fc]), fc)

    def stage(i: int) -> tuple[int, int]:
        """A layer's output before and after its nonlinearity are one stage."""
        return (above[i] & products).bit_count(), len(nodes[i].shape)

    sites, last = {"fc": fc, "pre": pre}, pre
    for i in cuts:
        named = layers.get(i, "input") not in (*sites, "input", "memory")
        if named and above[last] >> i & 1 and stage(i) != stage(last) and stage(i)[0]:
            sites[layers[i]] = last = i
    return dict(reversed(sites.items()))


def feature_maps(nodes: Sequence[Node]) -> set[int]:
    """The arrays whose second axis is channels: those of convolutions and pools, and their like."""
    above = _observed_ancestors(nodes)
    alike: dict[int, list[int]] = {i: [] for i in range(len(nodes))}
    pending = []
    for i, node in enumerate(nodes):
        for source in (j for j in node.inputs if above[j] and _same_layout(nodes[j], node)):
            alike[i].append(source)
            alike[source].append(i)
            pending += [i] * (node.operation in ON_MAPS)
    found = set()
    while pending:
        if (i := pending.pop()) not in found:
            found.add(i)
            pending += alike[i]
    return found


def used_as_floats(nodes: Sequence[Node], part: int) -> bool:
    """Whether a part of the observation is only rearranged until it becomes floats."""
    copies = {part}
    for i, node in enumerate(nodes):
        if copies.intersection(node.inputs):
            if node.operation in REARRANGING:
                copies.add(i)
            elif not (node.is_float and node.operation in _ARITHMETIC):
                return False
    return True


def _same_layout(source: Node, node: Node) -> bool:
    if min(len(source.shape), len(node.shape)) < 3 or node.operation in ("permute", "bmm"):
        return False
    if node.operation in ("view", "squeeze", "unsqueeze", "select", "embedding"):
        return source.shape[:2] == node.shape[:2] and node.operation != "embedding"
    return len(source.shape) == len(node.shape)


def _observed_ancestors(nodes: Sequence[Node]) -> list[int]:
    """For each node, as bits, the nodes on its paths from the observation, itself included."""
    above: list[int] = []
    for i, node in enumerate(nodes):
        bits = 0
        for source in node.inputs:
            bits |= above[source]
        above.append(bits | 1 << i if bits or node.operation == OBSERVATION else 0)
    return above


def _cuts(nodes: Sequence[Node], policy: Sequence[int]) -> list[int]:
    """The arrays of floats that lie on every path to the policy from the parts that feed them."""
    onward = [policy.count(i) for i in range(len(nodes))]
    for i in reversed(range(len(nodes))):
        for source in nodes[i].inputs:
            onward[source] += onward[i]
    paths: list[dict[int, int]] = []  # from each part of the observation
    for i, node in enumerate(nodes):
        paths.append({i: 1} if node.operation == OBSERVATION else {})
        for source in node.inputs:
            for part, count in paths[source].items():
                paths[i][part] = paths[i].get(part, 0) + count
    return [
        i
        for i, node in enumerate(nodes)
        if node.is_float and paths[i] and onward[i]
        if all(count * onward[i] == onward[part] for part, count in paths[i].items())
    ]


def _products_after(nodes: Sequence[Node], policy: Sequence[int]) -> dict[int, int]:
    """The most matrix products and convolutions on a path from each node to the policy."""
    after = dict.fromkeys(policy, 0)
    for i in (i for i in reversed(range(len(nodes))) if i in after):
        for source in nodes[i].inputs:
            after[source] = max(after.get(source, 0), after[i] + (nodes[i].operation in PRODUCTS))
    return after
