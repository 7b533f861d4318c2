"""Writes one small example of everything that gmjax stores, into the folder given.

Run it from the checkout of a release, once for each new format version.
"""

import json
import sys
from pathlib import Path

import numpy as np

import gmjax
from gmjax.analysis.qualification import Rule, qualify
from gmjax.training import preset, train
from tests.toy import Corridor, weigher

out = Path(sys.argv[1])
lamp = gmjax.make("examples/lamp.py")
network = {"hidden": [4], "width": 4}
config = preset(lamp, "gm").replace(steps=2048, envs=16, level_pool=16, network=network)
config = config.replace(snapshots=2, learning_rate=0.02)
train(lamp, "gm", 0, out / "unfinished-run", config, minutes=1e-6)
(out / "unfinished-run" / "curves.png").unlink()  # drawn afresh by every call
finished = train(lamp, "gm", 0, "finished-run", config)

qualified = qualify(lamp, ["finished-run"], size=1, episodes=64, rule=Rule(0.5))
(out / "qualification.json").write_text(json.dumps(qualified.record()))
qualified.install(out / "agents")

sizes = gmjax.Sizes(states=16, episodes=32)
tracked = gmjax.track(lamp, "finished-run", sizes=sizes)
(out / "tracking.json").write_text(json.dumps(tracked.results))

bank = gmjax.make_bank(gmjax.make("maze"), 4)
bank.save(out / "bank.npz")
recorded = gmjax.make_bank(Corridor(), 6)
recorded.save(out / "recording.npz")

sizes = gmjax.Sizes(
    states=48, episodes=64, untrained=1, probe_states=128, steered_states=16, doses=(1.0,),
    random_pushes=1, cloning_frames=128, rewired_episodes=16,
)  # fmt: skip
result = gmjax.diagnose(Corridor(), weigher(1, 4), weigher(4, 0), sizes=sizes)
(out / "results.json").write_text(json.dumps(result.results, separators=(",", ":")))

seen = np.float32([[1, 0], [-2, 0.5]])
np.savez_compressed(
    out / "expected.npz",
    seen=seen,
    logits=finished.agent.policy(seen).logits,
    bank=bank.observations(),
    recording=recorded.observations(),
    edited_recording=recorded.edit("goal-across").observations(),
)
