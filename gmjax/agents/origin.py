"""The file that an agent's weights came from, which `export_agent` writes them back into."""

import dataclasses


@dataclasses.dataclass(frozen=True, repr=False)
class Origin:
    """Another library's checkpoint, kept as bytes and never run.

    Attributes:
        file: A PyTorch file, a safetensors file or a Stable-Baselines3 zip.
        key: Which of its state dicts is the agent's, if it holds several.
        statistics: The pickle of the `VecNormalize` that belongs to it.
    """

    file: bytes
    key: str | None = None
    statistics: bytes | None = None
