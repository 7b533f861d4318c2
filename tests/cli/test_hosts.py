"""Which GPUs a task of a cluster's job asks JAX for."""

import os
import socket
import subprocess
import sys

import jax
import pytest

from gmjax.cli import main
from tests.conftest import ROOT

SLURM = {"SLURM_STEP_NUM_NODES": "1", "SLURM_NTASKS": "1"}
JOINED = """
import jax, gmjax.cli
try:
    gmjax.cli.main()
except SystemExit:
    print(jax.distributed.is_initialized(), jax.config.values["jax_cuda_visible_devices"])
"""


@pytest.mark.parametrize(
    ("job", "whole_node"),
    [
        (SLURM, True),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, True),
        (SLURM | {"SLURM_NTASKS": "4"}, False),
        (SLURM | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, False),
        (SLURM | {"JAX_LOCAL_DEVICE_IDS": "2,3"}, False),
        ({}, False),
    ],
)
def test_only_a_lone_task_takes_the_whole_node(monkeypatch, job, whole_node):
    asked = {}

    def initialize(*arguments, **options):
        asked.update(options)
        raise ValueError("This is as far as it goes.")

    monkeypatch.setattr(os, "environ", job)
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(SystemExit):
        main(["--distributed", "list"])
    assert asked["local_device_ids"] == ([] if whole_node else None)


def test_jax_then_hides_no_gpu():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = SLURM | dict.fromkeys(["SLURM_JOB_ID", "SLURM_PROCID", "SLURM_LOCALID"], "0")
    variables = os.environ | job | {"SLURM_STEP_NODELIST": "localhost", "JAX_PLATFORMS": "cpu"}
    words = ["--distributed", "--coordinator", address, "check", "no-such-task"]
    command = [sys.executable, "-c", JOINED, *words]
    ended = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, timeout=300)
    assert ended.stdout.split() == [b"True", b"all"], ended.stderr
