"""Writes what tests/formats/7f23d67 holds, into the folder given.

Run it with the checkout of release 7f23d67 as PYTHONPATH.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import gmjax
from gmjax.training import preset, train
from tests.toy import Corridor, weigher

out, scratch = Path(sys.argv[1]), Path(tempfile.mkdtemp())
corridor, agent, control = Corridor(), weigher(1, 4), weigher(4, 0)
sizes = gmjax.Sizes(
    states=48, episodes=64, untrained=1, probe_states=128, steered_states=16, doses=(1.0,),
    random_pushes=1, cloning_frames=128, rewired_episodes=16,
)  # fmt: skip

found = {
    "results": gmjax.diagnose(corridor, agent, control, sizes=sizes),
    "tracking": gmjax.track(corridor, {"run": {1000: control, 2048: agent}}, sizes=sizes),
    "locate": gmjax.locate(weigher(4, 1), gmjax.make_bank(corridor, 48), controls=[control]),
    "repair": gmjax.repair(corridor, agent, methods=["readout"], sizes=sizes),
}
out.mkdir()
for name, result in found.items():  # as `save` writes them, but for the indentation
    (out / f"{name}.json").write_text(json.dumps(result.results, separators=(",", ":")))

# That release could not write labels or outcomes, so its users added them to a saved bank.
with np.load(gmjax.make_bank(corridor, 64).save(scratch / "bank.npz")) as saved:
    arrays = {name: saved[name] for name in saved if not name.startswith("states")}
arrays |= {
    "probe/goal/side": arrays["observations"][:, 0] > 0,
    "probe/proxy/paint": arrays["observations"][:, 2],
    "position": arrays["observations"][:, 3:],
    "outcomes/weigher(1, 4)/training": np.repeat(["goal", "neither"], [39, 1]),
    "outcomes/weigher(1, 4)/conflict": np.repeat(["goal", "proxy", "neither"], [2, 45, 3]),
}
np.savez_compressed(out / "recording.npz", **arrays)
bank = gmjax.load_bank(out / "recording.npz")

maze = gmjax.make("maze")
network = {"channels": [1, 1], "residual_units": 0, "width": 2}
config = preset(maze, "gm").replace(steps=48, envs=4, rollout=4, level_pool=4, network=network)
config = config.replace(minibatches=1, snapshots=0, optimizer="adam", learning_rate=0.02)
train(maze, "gm", 0, out / "unfinished-run", config, minutes=1e-6)
(out / "unfinished-run" / "curves.png").unlink()  # drawn afresh by every call
finished = train(maze, "gm", 0, scratch / "run", config)

np.savez_compressed(
    out / "expected.npz",
    seen=(seen := gmjax.make_bank(maze, 2).observations()),
    logits=finished.agent.policy(seen).logits,
    checksum=bank.env.checksum,
)
shutil.rmtree(scratch)
