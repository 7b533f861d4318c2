"""Finding a site by the name of its layer, whatever library the layer is from."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gmjax.agents.memory import Remembered, set_apart
from gmjax.errors import InputError, require_choice

INPUT = ":in"
Sites = str | Sequence[str] | Mapping[str, str]


class Calls:
    """What went into and came out of each layer, each time that it ran."""

    def __init__(self) -> None:
        self.layers: dict[str, list[tuple[Any, Any]]] = collections.defaultdict(list)
        self.cells: set[str] = set()  # those that are recurrent

    def record(self, layer: str, given: Any, output: Any) -> None:
        if layer:
            self.layers[layer].append((given, output))

    def activation(self, site: str) -> Any:
        """The output of the layer "name", or with "name:in" its first argument."""
        layer = site.removesuffix(INPUT)
        if not self.layers:
            raise InputError("The module calls no layers of its own, so none can be a site.")
        if layer.replace(".", "/") in self.layers:
            layer = layer.replace(".", "/")
        require_choice("layer", layer, self.layers)
        if (count := len(self.layers[layer])) > 1:
            raise InputError(f"The layer {layer!r} runs {count} times, so it is not one site.")
        given, output = self.layers[layer][0]
        if site.endswith(INPUT):
            return given
        # Flax's cells return (state, output).
        return output[1] if layer in self.cells else output


def first_argument(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return next(iter((*args, *kwargs.values())), None)


def named_sites(sites: Any) -> dict[str, str]:
    """The layer of each site."""
    names: Any = [sites] if isinstance(sites, str) else sites
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = {name: name for name in names}
    texts = isinstance(names, Mapping) and all(
        isinstance(x, str) for x in (*names, *names.values())
    )
    if not texts or not names:
        raise InputError(
            f"sites must name one layer or more, such as ['Dense_1']; got {sites!r:.60}."
        )
    if "input" in names:
        raise InputError("The site 'input' is the observation; rename yours with a dictionary.")
    return dict(names)


def recurrent(layer: str) -> InputError:
    return InputError(
        f"The module is recurrent ({layer}). Give its initial state as `memory`, and have it take "
        "and return that state, through `call` if it keeps it in an attribute."
    )


@dataclasses.dataclass(frozen=True)
class Remembering:
    """`call(module, observations, memory)` as a function of the module and the pair."""

    call: Callable[..., Any]

    def __call__(self, module: Any, seen: Any) -> Remembered:
        return set_apart(self.call(module, *seen), seen[1])


def batch_statistics(layer: str, remedy: str) -> InputError:
    return InputError(
        f"The BatchNorm {layer!r} is in training mode, so it mixes the observations of a batch. "
        f"{remedy}"
    )
