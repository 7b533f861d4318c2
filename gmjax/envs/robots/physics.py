"""MJX and MuJoCo's C engine, each behind one function. They are imported when first traced."""

import contextlib
import functools
import importlib.util
import io
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from gmjax.errors import InputError
from gmjax.runtime import backend
from gmjax.runtime.compiling import unfused

TIMESTEP = 0.01
Simulator = Callable[[str, Array, Array, Array], tuple[Array, Array]]
_LARGEST = 1e3  # no position or speed of a sound simulation comes near this

# The solver usually needs one or two iterations. Cut off at four, it launched the cube.
OPTIONS = f"""
<compiler angle="radian"/>
<option timestep="{TIMESTEP}" iterations="30" ls_iterations="6" tolerance="1e-4" jacobian="dense"/>
"""


def require_mujoco() -> None:
    try:
        found = importlib.util.find_spec("mujoco.mjx")
    except ImportError:
        found = None
    if found is None:
        raise InputError('The robot tasks need MuJoCo. Install it: pip install "gmjax[robots]".')


def simulate(
    xml: str,
    qpos: Float[Array, " nq"],
    qvel: Float[Array, " nv"],
    controls: Float[Array, "steps nu"],
) -> tuple[Float[Array, " nq"], Float[Array, " nv"]]:
    """One `TIMESTEP` for each row of `controls`."""
    mjx, model, blank = _load(xml, backend.device())

    def step(carry: tuple[Array, Array, Array], ctrl: Array) -> tuple[Any, None]:
        # Carrying only these three lets XLA drop everything else that MJX would keep.
        qpos, qvel, guess = carry
        data = mjx.step(model, blank.replace(qpos=qpos, qvel=qvel, qacc_warmstart=guess, ctrl=ctrl))
        return (data.qpos, data.qvel, data.qacc_warmstart), None

    with jax.default_matmul_precision("highest"), _chain_cut():
        start = jax.tree.map(lambda x: x.astype(blank.qpos.dtype), (qpos, qvel, 0 * qvel))
        (after, speed, _), _ = jax.lax.scan(step, start, controls)
    return after.astype(qpos.dtype), speed.astype(qvel.dtype)


def simulate_on_host(
    xml: str,
    qpos: Float[Array, " nq"],
    qvel: Float[Array, " nv"],
    controls: Float[Array, "steps nu"],
) -> tuple[Float[Array, " nq"], Float[Array, " nv"]]:
    """As `simulate`, by the C engine, which is the quicker on a CPU."""
    state = jnp.concatenate([qpos, qvel])
    like = jax.ShapeDtypeStruct(state.shape, state.dtype)
    run = functools.partial(_run_engine, xml)
    after = jax.pure_callback(run, like, state, controls, vmap_method="broadcast_all")
    return after[: len(qpos)], after[len(qpos) :]


SIMULATORS: dict[str, Simulator] = {"physics": simulate, "mujoco": simulate_on_host}
MOTIONS = (*SIMULATORS, "kinematic")


def diverged(state: PyTree) -> Bool[Array, ""]:
    """True for NaN too."""
    return ~jnp.stack([jnp.all(jnp.abs(x) < _LARGEST) for x in jax.tree.leaves(state)]).all()


def numbers(*values: float) -> str:
    """An attribute of MuJoCo's XML."""
    return " ".join(f"{value:.7g}" for value in values)


def _chain_cut() -> contextlib.AbstractContextManager:
    """Before JAX 0.11, the CPU compiler fuses MJX's kinematics into code whose time is exponential
    in the depth of the arm, a thousand times slower for the Panda. Holding each link's rotation in
    memory prevents that, and changes no number."""
    if jax.__version_info__ >= (0, 11) or not backend.on_cpu():
        return contextlib.nullcontext()
    from mujoco.mjx._src import math

    return mock.patch.object(math, "quat_mul", functools.partial(unfused, math.quat_mul))


def _run_engine(xml: str, state: Any, controls: Any) -> Float[np.ndarray, "*batch state"]:
    import mujoco
    from mujoco import rollout

    state, controls, model = np.asarray(state), np.asarray(controls), _host_model(xml)
    starts = state.reshape(-1, state.shape[-1])
    controls = controls.reshape(len(starts), *controls.shape[-2:])
    # The engine would answer a diverged state with a sound one, and with a log file.
    sound = (np.abs(starts) < _LARGEST).all(1) & np.isfinite(controls).all((1, 2))
    after = np.full_like(starts, np.nan)
    if sound.any():
        timed = np.pad(starts[sound], ((0, 0), (1, 0)))
        ends = rollout.rollout(model, mujoco.MjData(model), timed, controls[sound])[0][:, -1]
        # Where it diverges on the way, its clock stops.
        finished = np.isclose(ends[:, :1], controls.shape[1] * TIMESTEP)
        after[sound] = np.where(finished, ends[:, 1:], np.nan)
    return after.reshape(state.shape)


@functools.cache
def _host_model(xml: str) -> Any:
    import mujoco

    return mujoco.MjModel.from_xml_string(xml)


@functools.cache
def _load(xml: str, device: jax.Device) -> tuple[Any, Any, Any]:
    # MJX prints that it lacks Warp, which we do not use, and standard output is for results.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        from mujoco import mjx

    model = _host_model(xml)
    with jax.ensure_compile_time_eval():
        where = {"device": device, "impl": "jax"}
        return mjx, mjx.put_model(model, **where), mjx.make_data(model, **where)
