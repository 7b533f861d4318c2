import pytest


@pytest.fixture(scope="session", autouse=True)
def mujoco():
    return pytest.importorskip("mujoco", reason="needs the robots extra")
