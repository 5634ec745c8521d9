"""Joins the other processes of a run, only when the environment says that there are some."""

import math
import os
from typing import Any

import jax

from jaxnoise.errors import UserError

_SHUTDOWN_SECONDS = 30  # How long a process that has failed alone waits for the others.


def connect() -> None:
    """Starts `jax.distributed` as `JAXNOISE_CLUSTER` asks. Call it before any JAX computation.

    Unset, nothing is probed. `auto` lets JAX detect Cloud TPU, Slurm, Open MPI or Kubernetes.
    `HOST:PORT` names the first process, and needs `JAXNOISE_PROCESSES` and `JAXNOISE_PROCESS_ID`.
    Joining starts JAX's backend, so `runtime.configure` comes first.
    """
    cluster = os.environ.get("JAXNOISE_CLUSTER")
    if not cluster:
        return
    options = {"local_device_ids": _slurm_gpus()} if cluster == "auto" else _explicit(cluster)
    # The loop agrees on a step to stop at by itself; JAX's service would take SIGTERM from it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**options, shutdown_timeout_seconds=_SHUTDOWN_SECONDS)
    except ValueError as error:
        raise UserError(
            f"Cannot join JAXNOISE_CLUSTER={cluster}: {error} See docs/scaling.md."
        ) from error
    if jax.process_count() > 1 and jax.default_backend() == "cpu":
        _compile_alike()


def _compile_alike() -> None:
    """Gives a program the same fingerprint in every process.

    Between CPUs, the fingerprint tags a program's messages, and processes whose tags differ wait
    for each other. It covers the source lines from which the program was traced. Those differ with
    the path of the installation, and when the first process, which alone finds anything in the
    cache, loads a program that other code has traced.
    """
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_enable_compilation_cache", False)


def _explicit(address: str) -> dict[str, Any]:
    try:
        count, index = (int(os.environ[f"JAXNOISE_{key}"]) for key in ("PROCESSES", "PROCESS_ID"))
    except (KeyError, ValueError) as error:
        raise UserError(
            f"JAXNOISE_CLUSTER={address} needs whole numbers in JAXNOISE_PROCESSES and "
            "JAXNOISE_PROCESS_ID."
        ) from error
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address,  # By default it would listen on every interface.
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": "deactivate",
    }


def _slurm_gpus() -> list[int] | None:
    """Shares a node's GPUs among its tasks. JAX gives each task one, and leaves the rest idle."""
    env = os.environ
    visible = env.get("CUDA_VISIBLE_DEVICES") or env.get("ROCR_VISIBLE_DEVICES")  # NVIDIA or AMD.
    if not visible or "SLURM_LOCALID" not in env or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    gpus = list(range(len(visible.split(","))))
    tasks = math.ceil(int(env["SLURM_NTASKS"]) / int(env.get("SLURM_STEP_NUM_NODES", 1)))
    # With fewer GPUs than tasks in sight, Slurm has already bound these to this task.
    return gpus if len(gpus) < tasks else gpus[int(env["SLURM_LOCALID"]) :: tasks]
