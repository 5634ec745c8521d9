import os

import jax
import pytest

from jaxnoise.errors import UserError
from jaxnoise.training import cluster


@pytest.fixture
def connect(monkeypatch):
    """Connects in a made-up environment. Returns what a mocked initializer was asked for."""

    def run(**env):
        calls = []
        monkeypatch.setattr(os, "environ", env)
        monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
        cluster.connect()
        return calls

    return run


def test_without_the_setting_nothing_is_probed(connect):
    assert connect(SLURM_JOB_ID="1", SLURM_NTASKS="4", TPU_WORKER_HOSTNAMES="a,b") == []


@pytest.mark.parametrize(
    ("tasks", "visible", "local_id", "expected"),
    [
        (1, "0,1,2,3", 0, [0, 1, 2, 3]),
        (4, "0,1,2,3", 2, [2]),
        (2, "4,5,6,7", 1, [1, 3]),
        (4, "3", 3, [0]),
    ],
)
@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
def test_slurm_tasks_use_every_gpu(connect, variable, tasks, visible, local_id, expected):
    (options,) = connect(
        JAXNOISE_CLUSTER="auto",
        SLURM_NTASKS=str(2 * tasks),
        SLURM_STEP_NUM_NODES="2",
        SLURM_LOCALID=str(local_id),
        **{variable: visible},
    )
    assert options["local_device_ids"] == expected


def test_an_address_turns_detection_off(connect):
    address = "127.0.0.1:9"
    (options,) = connect(JAXNOISE_CLUSTER=address, JAXNOISE_PROCESSES="2", JAXNOISE_PROCESS_ID="1")
    assert options["cluster_detection_method"] == "deactivate"
    assert options["coordinator_bind_address"] == address
    with pytest.raises(UserError, match="JAXNOISE_PROCESSES"):
        connect(JAXNOISE_CLUSTER=address)
