"""Loads seeded mutations of every format under a memory cap. Anything but InputError ends it.

python -m tests.agents.fuzz FOLDER_OF_REAL_FILES SCRATCH_FOLDER ROUNDS [SEED]
"""

import base64
import copy
import io
import json
import random
import sys
import zipfile
from pathlib import Path

from gmjax.agents import load_agent, save_agent
from gmjax.errors import InputError

HEADROOM = 512 << 20
EXTREMES = [b"\xff\xff\xff\x7f", b"\xff" * 4, b"\xff" * 8, bytes(4), b"\0\0\0\x40"]
ODD_VALUES = [None, True, -1, 0, 3, 60_000, 2**62, 1e400, "", "x\ny", [], [[]], {}, [60_000] * 3]


def parts_of(contents):
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(parts, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, part in parts.items():
            archive.writestr(zipfile.ZipInfo(name), part, compression)
    return buffer.getvalue()


def safetensors_parts(contents):
    end = 8 + int.from_bytes(contents[:8], "little")
    return json.loads(contents[8:end]), contents[end:]


def safetensors_bytes(index, numbers):
    text = json.dumps(index).encode()
    return len(text).to_bytes(8, "little") + text + numbers


def damage_bytes(rng, contents):
    data = bytearray(contents)
    for _ in range(rng.randint(1, 3)):
        at, span = rng.randrange(len(data) + 1), rng.randint(1, 40)
        start, end, patch = rng.choices(
            [
                (at, at + 1, rng.randbytes(1)),
                (at, at + len(extreme := rng.choice(EXTREMES)), extreme),
                (at, at + span, b""),
                (at, at, data[at : at + span]),
                (at, len(data), b""),
            ],
            weights=[10, 5, 1, 1, 1],
        )[0]
        data[start:end] = patch
    return bytes(data)


def damage_json(rng, value, keys=None):
    """Replaces or removes one entry, at any depth under one of `keys`."""
    value = parent = copy.deepcopy(value)
    key = rng.choice(keys or list(value))
    while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.85:
        parent, key = (
            child,
            rng.choice(list(child) if isinstance(child, dict) else range(len(child))),
        )
    if rng.random() < 0.1:
        del parent[key]
    elif isinstance(parent[key], str) and rng.random() < 0.5:
        parent[key] = damage_bytes(rng, parent[key].encode()).decode("latin-1")
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return value


def damage_index(rng, contents):
    """Zips it again, since otherwise a checksum would stop the damage from being parsed."""
    parts = parts_of(contents)
    name = next(name for name in parts if name.endswith("data.pkl"))
    return zipped(parts | {name: damage_bytes(rng, parts[name])})


def damage_policy(rng, contents):
    parts = parts_of(contents)
    return zipped(parts | {"policy.pth": damage_index(rng, parts["policy.pth"])})


def damage_description(rng, contents):
    parts = parts_of(contents)
    read = ["observation_space"] * 3 + ["action_space", "policy_kwargs", "policy_class"]
    data = damage_json(rng, json.loads(parts["data"]), read)
    return zipped(parts | {"data": json.dumps(data).encode()})


def damage_space(rng, contents):
    parts = parts_of(contents)
    data = json.loads(parts["data"])
    entry = data[rng.choice(["observation_space", "action_space", "_last_obs"])]
    damaged = damage_bytes(rng, base64.b64decode(entry[":serialized:"]))
    entry[":serialized:"] = base64.b64encode(damaged).decode()
    return zipped(parts | {"data": json.dumps(data).encode()})


def damage_header(rng, contents):
    index, numbers = safetensors_parts(contents)
    return safetensors_bytes(damage_json(rng, index), numbers)


def damage_card(rng, contents):
    keys = ["architecture"] * 6 + ["weights", "format_version", "environment"]
    return json.dumps(damage_json(rng, json.loads(contents), keys)).encode()


def cap_memory():
    import resource

    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def count_refusals(rng, source, files, damage, rounds):
    refusals = 0
    for _ in range(rounds):
        path = rng.choice(files)
        whole = path.read_bytes()
        path.write_bytes(damage(rng, whole))
        try:
            load_agent(source)
        except InputError as error:
            assert "\n" not in str(error), error
            refusals += 1
        path.write_bytes(whole)
    return refusals


def main(real, scratch, rounds, seed):
    folder = save_agent(load_agent(real / "multi.zip"), scratch / "agent")
    load_agent(folder)  # so that every library has started its threads
    cap_memory()
    rng, refusals = random.Random(seed), {}
    for name, damages in {
        "impala.pt": [damage_bytes, damage_index],
        "legacy.pt": [damage_bytes],
        "maniskill.pt": [damage_index],
        "impala.safetensors": [damage_bytes, damage_header],
        "a2c.zip": [damage_bytes, damage_policy, damage_description, damage_space],
        "multi.zip": [damage_policy, damage_description],
    }.items():
        path = scratch / name
        path.write_bytes((real / name).read_bytes())
        for damage in damages:
            refusals[f"{name} {damage.__name__}"] = count_refusals(
                rng, path, [path], damage, rounds
            )
    stored = sorted(path for path in (folder / "weights").rglob("*") if path.is_file())
    refusals["card"] = count_refusals(rng, folder, [folder / "card.json"], damage_card, rounds)
    refusals["weights"] = count_refusals(rng, folder, stored, damage_bytes, rounds)
    print(json.dumps(refusals))


if __name__ == "__main__":
    real, scratch, rounds, seed = [*sys.argv[1:], 0][:4]
    main(Path(real), Path(scratch), int(rounds), int(seed))
