import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gmjax.envs.robots import rays
from gmjax.envs.robots.physics import numbers

SIZE, VIEW = 40, 1.0
EYE, SKY = np.float32([1.5, 0.3, 1.2]), (0, 0, 0)


@jax.jit
def draw(ends, radii, centres, halves, rotations):
    """Red, green and blue are capsules, boxes and the disc; a second channel tells them apart."""
    shapes = [rays.Capsule(*ends[i], radii[i], (255, 0, 255 * i)) for i in range(2)]
    shapes += [rays.Box(centres[i], halves[i], (255 * i, 255, 0), rotations[i]) for i in range(2)]
    shapes += [rays.Disc((0, 0, 0), 0.6, (0, 0, 255))]
    shapes += [rays.sphere(EYE / 2, 0.3, (255, 255, 255), shown=False)]
    return rays.render(rays.Camera(EYE, np.zeros(3), VIEW, SIZE), shapes, SKY)


@pytest.mark.parametrize("seed", range(4))
def test_every_pixel_shows_what_mujoco_hits_lit_by_its_normal(mujoco, seed):
    random = np.random.default_rng(seed)
    ends, centres = random.uniform(-0.5, 0.5, (2, 2, 3)), random.uniform(-0.4, 0.4, (2, 3))
    radii, halves = random.uniform(0.05, 0.2, 2), random.uniform(0.05, 0.25, (2, 3))
    rotations = Rotation.random(2, random).as_quat(scalar_first=True)
    geoms = [
        f'type="capsule" fromto="{numbers(*e.ravel())}" size="{r}"'
        for e, r in zip(ends, radii, strict=True)
    ]
    geoms += [
        f'type="box" pos="{numbers(*c)}" size="{numbers(*h)}" quat="{numbers(*q)}"'
        for c, h, q in zip(centres, halves, rotations, strict=True)
    ]
    geoms += ['type="cylinder" size="0.6 1e-6"']
    xml = "".join(f"<geom {geom}/>" for geom in geoms)
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{xml}</worldbody></mujoco>")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)

    forward = -EYE.astype(float) / np.linalg.norm(EYE)
    right = np.cross(forward, [0, 0, 1]) / np.linalg.norm(np.cross(forward, [0, 0, 1]))
    ticks = np.linspace(-1, 1, 2 * SIZE + 1)[1::2] * np.tan(VIEW / 2)
    palette = 255 * np.array([[1, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 0, 1], SKY])
    expected, geom, normal = np.zeros((SIZE, SIZE, 3)), np.zeros(1, np.int32), np.zeros(3)
    for row, column in np.ndindex(SIZE, SIZE):
        ray = forward + ticks[column] * right - ticks[row] * np.cross(right, forward)
        mujoco.mj_ray(model, data, EYE.astype(float), ray, None, 1, -1, geom, normal)
        light = np.clip(normal @ rays._LIGHT, 0, 1)
        expected[row, column] = palette[geom[0]] * (rays._AMBIENT + (1 - rays._AMBIENT) * light)

    image = np.asarray(draw(ends, radii, centres, halves, rotations))
    assert len(np.unique(expected.reshape(-1, 3) > 0, axis=0)) >= 5
    assert np.sum(np.abs(image - expected).max(axis=-1) > 3) <= 2  # rays that graze an edge
