"""The work that test_devices.py compares. Usage: FOLDER [COORDINATOR PROCESS_ID]"""

import sys
from pathlib import Path

import jax
import numpy as np

import gmjax
from gmjax import training
from tests.toy import Corridor, weigher

# Neither the environments nor a minibatch divide among two or four devices.
CONFIG = training.TrainConfig(
    steps=2 * 21 * 6, envs=21, rollout=6, epochs=2, minibatches=2, chunk=7, level_pool=9,
    snapshots=1, kl_stop=5, network={"hidden": [8], "width": 8},
)  # fmt: skip


def work(folder):
    env, agent = Corridor(), weigher(0.4, 0.9, paint=0.3)
    bank = gmjax.make_bank(env, 300)[np.arange(1031) % 300]  # several chunks, and a prime
    bank = gmjax.load_bank(bank.save(folder / "bank.npz"), env)
    run = training.train(env, "gm", 0, folder / "run", CONFIG)
    del run.history["seconds"]
    found = {
        "edits": gmjax.measure_edits(agent, bank),
        "rollout": gmjax.rollout(env, agent, bank, 5),
        "weights": run.agent.params,
        "saved": gmjax.load_agent(folder / "run").params,
        "log": run.history,
    }
    return {
        jax.tree_util.keystr(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(found)
    }


if __name__ == "__main__":
    folder, *joining = sys.argv[1:]
    if joining:
        address, number = joining
        jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
    spread = set()
    real = jax.shard_map
    jax.shard_map = lambda f, **k: spread.add(k["mesh"].size) or real(f, **k)
    found = work(Path(folder))
    np.savez(Path(folder) / f"{jax.process_index()}.npz", devices=list(spread), **found)
