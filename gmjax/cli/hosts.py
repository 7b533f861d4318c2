"""The options before a command that make several processes run it together."""

import os
import sys
from typing import Annotated

import typer

from gmjax.errors import InputError, require_count
from gmjax.runtime import progress

OPTIONS = ("--distributed", "--coordinator", "--processes", "--process-id")


def join(
    context: typer.Context,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Span the hosts of a Slurm, MPI or TPU job.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Or name the first process's address,")
    ] = None,
    processes: Annotated[int | None, typer.Option(help="how many processes there are,")] = None,
    process_id: Annotated[int | None, typer.Option(help="and which this is, from 0.")] = None,
) -> None:
    named = [x is not None for x in (coordinator, processes, process_id)]
    if not (distributed or any(named)):
        return
    if not (distributed or all(named)):
        raise InputError("Give all of --coordinator, --processes and --process-id.")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator takes HOST:PORT; got {coordinator!r}.")
    if processes is not None and process_id is not None:
        require_count("--processes", processes, 1)
        require_count("--process-id", process_id, 0, processes - 1)

    import jax

    jax.config.update("jax_enable_preemption_service", False)  # which would swallow a kill
    # JAX listens on every interface, which processes that share one host have no need of.
    local = coordinator is not None and coordinator.startswith(("127.", "localhost:"))
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            # An empty list hides no GPU. By default JAX takes the one of the task's local rank.
            local_device_ids=[] if _takes_whole_node() else None,
            coordinator_bind_address=coordinator if local else None,
        )
    except ValueError as error:
        raise InputError(f"Found no job to join ({error}) Name it with --coordinator.") from None
    # The CPU's collectives greet on standard output, which is for the first process's results.
    sys.stdout.flush()
    results = os.dup(sys.stdout.fileno()) if jax.process_index() == 0 else os.devnull
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = open(results, "w", buffering=1, encoding=sys.stdout.encoding)  # noqa: PTH123, SIM115
    if jax.process_index():
        context.with_resource(progress.hidden())


def _takes_whole_node() -> bool:
    """Whether Open MPI or Slurm started one task a node, and the user has chosen no devices."""
    given = os.environ.get
    if given("JAX_LOCAL_DEVICE_IDS"):
        return False
    if tasks := given("OMPI_COMM_WORLD_LOCAL_SIZE"):  # first: Slurm may have started its daemons
        return tasks == "1"
    nodes = given("SLURM_STEP_NUM_NODES")
    return nodes is not None and given("SLURM_STEP_NUM_TASKS", given("SLURM_NTASKS")) == nodes
