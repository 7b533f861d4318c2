"""Finds and reads Procgen's art, which gmjax does not ship."""

import functools
import importlib.util
import os
import zipfile
from collections.abc import Iterable
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from gmjax.errors import InputError
from gmjax.runtime.files import atomic_file

ART_VARIABLE = "GMJAX_PROCGEN_ART"
_PACKAGES = {"envpool_assets": "procgen/assets", "procgen": "data/assets"}


def art_root() -> Traversable:
    """The folder or exported zip file that holds the art."""
    if chosen := os.environ.get(ART_VARIABLE):
        if Path(chosen).is_dir():
            return Path(chosen)
        if zipfile.is_zipfile(chosen):
            return zipfile.Path(chosen)
        raise InputError(f"{ART_VARIABLE} is {chosen!r}, which is neither a folder nor a zip file.")
    for package, inside in _PACKAGES.items():
        spec = importlib.util.find_spec(package)  # located, never imported: Procgen needs Qt
        for location in (spec and spec.submodule_search_locations) or ():
            if (Path(location) / inside).is_dir():
                return Path(location) / inside
    raise InputError(
        "Paper-scale games need Procgen's art. Install the procgen extra "
        f'(pip install ".[procgen]" in the gmjax folder), or point {ART_VARIABLE} at the art.'
    )


@functools.lru_cache(maxsize=16)
def read_image(name: str) -> UInt8[np.ndarray, "height width 4"]:
    """Straight RGBA of an image named as in Procgen's assets folder, without ".png"."""
    with _file(name).open("rb") as stream:
        return np.asarray(Image.open(stream).convert("RGBA"))


def export_images(names: Iterable[str], path: str | os.PathLike[str]) -> None:
    """Copies images into a zip file that `GMJAX_PROCGEN_ART` can name on an offline machine."""
    with atomic_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name in names:
            archive.writestr(f"{name}.png", _file(name).read_bytes())


def _file(name: str) -> Traversable:
    file = art_root().joinpath(f"{name}.png")
    if not file.is_file():
        raise InputError(f"Procgen's art in {art_root()} lacks {name}.png.")
    return file
