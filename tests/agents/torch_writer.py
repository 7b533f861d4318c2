"""Writes what `torch.save` writes, without PyTorch."""

import collections
import io
import pickle
import struct
import zipfile
from typing import NamedTuple

import numpy as np

STORAGES = {"float32": "Float", "float64": "Double", "float16": "Half", "int64": "Long"}
# The names of block b's first convolution, of its residual ones, and of the dense layers.
LAYOUTS = {
    "train-procgen-pytorch": lambda b, u, c, blocks: (
        f"embedder.block{b + 1}.conv",
        f"embedder.block{b + 1}.res{u + 1}.conv{c + 1}",
        ("embedder.fc", "fc_policy", "fc_value"),
    ),
    "CleanRL": lambda b, u, c, blocks: (
        f"network.{b}.conv",
        f"network.{b}.res_block{u}.conv{c}",
        (f"network.{blocks + 2}", "actor", "critic"),
    ),
    "train-procgen-pfrl": lambda b, u, c, blocks: (
        f"conv_seqs.{b}.conv",
        f"conv_seqs.{b}.res_block{u}.conv{c}",
        ("hidden_fc", "logits_fc", "value_fc"),
    ),
}


class View(NamedTuple):
    """A tensor spelled out, so that a test can give it any strides, offset or claimed length."""

    flat: np.ndarray
    offset: int
    shape: tuple
    strides: tuple
    length: int | None = None


class Invoke(NamedTuple):
    function: str
    arguments: tuple


def state_dict(layout="train-procgen-pytorch", side=8, channels=(2, 3), units=1, width=6):
    """Random weights; the default shape is that of `helpers.IMPALA`."""
    names, shapes, inputs = LAYOUTS[layout], {}, 3
    for block, outputs in enumerate(channels):
        shapes[names(block, 0, 0, 0)[0]] = (outputs, inputs, 3, 3)
        for unit, conv in np.ndindex(units, 2):
            shapes[names(block, unit, conv, 0)[1]] = (outputs, outputs, 3, 3)
        inputs, side = outputs, side // 2
    fc, policy, value = names(0, 0, 0, len(channels))[2]
    shapes |= {fc: (width, inputs * side**2), policy: (5, width), value: (1, width)}
    rng, tensors = np.random.default_rng(0), collections.OrderedDict()
    for name, shape in shapes.items():
        scale = np.sqrt(2 / np.prod(shape[1:]))
        tensors[f"{name}.weight"] = rng.normal(0, scale, shape).astype(np.float32)
        tensors[f"{name}.bias"] = rng.normal(0, 0.2, shape[0]).astype(np.float32)
    return tensors


def serialize(contents, legacy=False):
    """The pickle and the storages that it refers to."""
    storages = []

    def named(name):
        return b"c" + "\n".join(name.rsplit(".", 1)).encode() + b"\n"

    def group(*parts):
        return b"(" + b"".join(parts) + b"t"

    def dump(value):
        if isinstance(value, np.ndarray):
            strides = tuple(stride // value.itemsize for stride in value.copy().strides)
            value = View(value.ravel(), 0, value.shape, strides)
        if isinstance(value, View):
            kind = named(f"torch.{STORAGES[value.flat.dtype.name]}Storage")
            rest = [str(len(storages)), "cuda:0", value.length or len(value.flat), *[None] * legacy]
            storages.append(value.flat)
            reference = group(dump("storage"), kind, *map(dump, rest)) + b"Q"
            view = [value.offset, value.shape, value.strides, False, collections.OrderedDict()]
            arguments = group(reference, *map(dump, view))
            return named("torch._utils._rebuild_tensor_v2") + arguments + b"R"
        if isinstance(value, Invoke):
            return named(value.function) + group(*map(dump, value.arguments)) + b"R"
        if isinstance(value, dict):
            start = b"}" if type(value) is dict else named("collections.OrderedDict") + b")R"
            return start + b"(" + b"".join(dump(k) + dump(v) for k, v in value.items()) + b"u"
        return pickle.dumps(value, 2)[2:-1]

    return b"\x80\x02" + dump(contents) + b".", storages


def zip_bytes(index, storages, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    parts = {"data.pkl": index, **{f"data/{i}": s.tobytes() for i, s in enumerate(storages)}}
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in parts.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), data, compression)
    return buffer.getvalue()


def torch_bytes(contents, legacy=False):
    index, storages = serialize(contents, legacy)
    if not legacy:
        return zip_bytes(index, storages)
    header = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    order = sorted(map(str, range(len(storages))))
    blocks = [struct.pack("<q", len(s)) + s.tobytes() for s in (storages[int(k)] for k in order)]
    return b"".join([*(pickle.dumps(x, 2) for x in header), index, pickle.dumps(order, 2), *blocks])
