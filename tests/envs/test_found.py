"""The texts that name places, and found.json."""

import json

import jax
import numpy as np
import pytest

import gmjax
from gmjax.envs.found import places
from gmjax.envs.found.notes import Change, made
from tests.conftest import ROOT

FIXTURE = ROOT / "tests" / "formats" / "found-1.json"
GRID = np.zeros((4, 5), int)
GRID[1, 3] = 7
FIELDS = {
    "cells": [[1, 2], [3, 4], [5, 6]],
    "colours": [9, 8, 7],
    "target": 1,
    "pose": [0.5, 1.5, 2.5, 3.5],
    "at.x": 2,
    "at.y": -1,
    "grid": GRID,
}
VALUES = {name: np.array(x)[None, None] for name, x in FIELDS.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cells", [[1, 2], [3, 4], [5, 6]]),
        ("cells[2]", [[5, 6]]),
        ("cells[target]", [[3, 4]]),
        ("cells[colours == 7]", [[5, 6]]),
        ("cells[colours == 0]", []),
        ("pose[1:3]", [[1.5, 2.5]]),
        ("target", [[1]]),
        ("at.x, at.y", [[2, -1]]),
        ("grid == 7", [[1, 3]]),
        ("grid.T == 7", [[3, 1]]),
        ("trained cells[0]", [[1, 2]]),
        ("[6, 0.5]", [[6, 0.5]]),
    ],
)
def test_a_place_is_the_same_in_numpy_and_under_jit(text, expected):
    def find(values):
        return places.points(text, values, values)

    for found in (find(VALUES), np.asarray(jax.jit(find)(VALUES))):
        assert [x for x in found[0, 0].tolist() if np.isfinite(x).all()] == expected


def test_changes_follow_each_other():
    changes = [
        Change("exchange", "cells[0]", "cells[colours == 7]"),
        Change("tie", "cells[1]", "cells[0]", (1, 1)),
        Change("set", "pose[0:2]", value=(8, 9)),
        Change("tie", "at.x", "at.y"),
    ]
    trained = VALUES | {"at.x": VALUES["at.y"] + 10}
    for found in (
        made(changes, VALUES, trained),
        jax.jit(lambda x: made(changes, x, trained))(VALUES),
    ):
        assert {name: x[0, 0].tolist() for name, x in found.items()} == {
            "cells": [[5, 6], [6, 7], [1, 2]],
            "pose": [8, 9, 2.5, 3.5],
            "at.x": 9,
        }


def test_version_1_opens_and_restores_each_worlds_own_twin():
    maze = gmjax.make("maze")
    env = gmjax.load_found(maze, FIXTURE)
    bank = gmjax.make_bank(env, 32)
    built = gmjax.Bank(maze, bank.states.replace(world=bank.states.world.world))
    corner = built.edit("goal-to-corner").observations()
    assert np.array_equal(bank.edit("found-goal").observations(), corner)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.update(format_version=2), "newer gmjax"),
        (lambda x: x.update(edit=[]), "Did you mean 'edits'"),
        (lambda x: x.update(edits="none"), "edits cannot be"),
        (lambda x: x["proxy"].update(place="chese"), "Did you mean 'cheese'"),
        (lambda x: x["proxy"].update(place="cheese[5]"), "There is no"),
        (lambda x: x["proxy"].update(within="far"), "must be numbers"),
        (lambda x: x["proxy"].pop("mover"), "lacks mover"),
        (lambda x: x["edits"][0].update(role="gaol"), "Unknown role"),
        (lambda x: x["edits"][0]["changes"][0].update(do="set"), "give its value"),
        (lambda x: x["edits"][0]["changes"][0].update(do="set", value=[1, 2, 3]), "shapes"),
    ],
)
def test_a_mistake_in_the_file_is_named(spoil, message, tmp_path):
    spoil(notes := json.loads(FIXTURE.read_bytes()))
    (tmp_path / "found.json").write_text(json.dumps(notes))
    with pytest.raises(gmjax.InputError, match=message):
        gmjax.load_found(gmjax.make("maze"), tmp_path)
