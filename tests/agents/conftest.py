import zipfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_files(tmp_path_factory):
    """A folder of checkpoints that PyTorch, Stable-Baselines3 and safetensors wrote."""
    folder = tmp_path_factory.mktemp("real")
    with zipfile.ZipFile(Path(__file__).parent / "imported" / "files.zip") as files:
        files.extractall(folder)
    return folder
