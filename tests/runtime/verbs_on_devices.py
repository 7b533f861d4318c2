"""Every question with a control, `locate` and `repair`, for test_devices.py. It prints them."""

import json

import jax
import numpy as np

import gmjax
from gmjax.engine import chunks
from gmjax.results.keys import estimates_in
from gmjax.runtime import devices
from tests.toy import Corridor, weigher

SIZES = gmjax.Sizes(
    states=48, episodes=64, untrained=1, probe_states=128, steered_states=16, doses=(1.0,),
    random_pushes=1, cloning_frames=512, cloning_rate=0.05, rewired_episodes=64,
)  # fmt: skip


def work():
    env, agent, control = Corridor(), weigher(1, 4), weigher(4, 0)
    diagnosed = gmjax.diagnose(env, agent, control, sizes=SIZES).results
    located = gmjax.locate(agent, gmjax.make_bank(env, 48), "goal-across").results
    repaired = gmjax.repair(env, agent, sizes=SIZES, methods=["readout", "all-layers"]).results
    records = {
        "agent": diagnosed["agents"][0],
        "control": diagnosed["controls"][0],
        "located": located | dict(enumerate(located["sites"])),
        "repaired": repaired,
    }
    return {str(path): found["value"] for path, found in estimates_in(records)}


def overlaps():
    """Whether a chunk's program is started before that of the one before it has ended."""

    def slowly(x):
        return jax.lax.fori_loop(0, 200, lambda _, y: jax.numpy.sin(y), x)

    rows = np.ones((16 * devices.count(), 4096), np.float32)
    return not all(chunk.is_ready() for _, chunk in chunks.device_chunks(slowly, rows, size=4))


if __name__ == "__main__":
    print(json.dumps({"devices": devices.count(), "overlaps": overlaps(), "values": work()}))
