"""Writes the Gymnasium files of tests/formats/7f23d67, into the folder given.

Run it with the checkout of release 7f23d67 as PYTHONPATH.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import gmjax
from gmjax.training import TrainConfig, train
from tests.envs.test_gymnasium import Line, adapted, starts

out, scratch = Path(sys.argv[1]), Path(tempfile.mkdtemp())
env = adapted(max_steps=80)
states = starts(env, 3)
for time in range(40):
    states = jax.vmap(env.step, (0, None))(states, 1 - time % 2)
gmjax.Bank(env, states).edit("to-lamp").save(out / "gymnasium-bank.npz", overwrite=True)

env = adapted(lambda: Line(slip=True), max_steps=200, stage=lambda env, rng, split: None)
network = {"hidden": [2], "width": 2}
config = TrainConfig(480, envs=4, rollout=40, minibatches=1, level_pool=4, snapshots=0)
config = config.replace(optimizer="adam", network=network)
train(env, "gm", 0, scratch / "paused", config, minutes=1e-6)
(out / "gymnasium-run").mkdir(exist_ok=True)
for name in ("run.json", "rules.json", "checkpoint.npz"):
    shutil.copy(scratch / "paused" / name, out / "gymnasium-run")
seen = np.eye(3, dtype=np.float32)
logits = train(env, "gm", 0, scratch / "whole", config).agent.policy(seen).logits
np.save(out / "gymnasium-run-logits.npy", logits)
shutil.rmtree(scratch)
