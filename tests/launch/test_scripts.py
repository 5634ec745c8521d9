"""The launch scripts, against stand-ins that record their arguments."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
AWKWARD = [
    "--config.loss=5*nce() + vce(a=0.4)",
    """--config.noise=human("worst")""",
    "--config.note=it's $HOME `id`; a\\b & *\n",
    "--workdir",
    "gs://bucket/my run",
]
RECORD = f"""#!{sys.executable} -SE
import json, os, subprocess, sys
home, name, args = os.environ["HOME"], os.path.basename(sys.argv[0]), sys.argv[1:]
env = {{key: value for key, value in os.environ.items() if key.startswith("JAX")}}
with open(home + "/calls", "a") as calls:
    calls.write(json.dumps({{"name": name, "args": args, "env": env}}) + "\\n")
def answer(file):
    first, *rest = open(home + file).read().split(",")
    open(home + file, "w").write(",".join(rest or [first]))
    return first
"""
STAND_INS = {
    "gcloud": """
if args[3] in os.environ.get("FAILING", "").split():
    sys.exit(1)
elif args[3] == "scp" and args[5].endswith("token"):
    assert os.stat(args[4]).st_mode & 0o077 == 0
    open(home + "/" + args[5].partition(":")[2], "w").write(open(args[4]).read())
elif args[3] == "list":
    print(answer("/states"))
elif args[3] == "ssh" and "jaxnoise.train" in (command := args[args.index("--command") + 1]):
    sys.exit(subprocess.call(["bash", "-c", command], cwd=home))
""",
    "srun": "sys.exit(subprocess.call(args[1:]))",
    "python": 'sys.exit(int(open(home + "/exits").read() if env.get("JAXNOISE_PROCESSES") '
    'else answer("/exits")))',
    "flock": "sys.exit(subprocess.call(args[1:]))",
    "scontrol": "",
    "git": "",
}


@pytest.fixture
def launch(tmp_path):
    """Runs a script with no real gcloud or Slurm in reach. Returns its result and the calls."""
    tools = tmp_path / "jaxnoise/.venv/bin"
    tools.mkdir(parents=True)
    for name, body in STAND_INS.items():
        (tools / name).write_text(RECORD + body)
        (tools / name).chmod(0o755)
    for name in ("bash", "env", "seq", "sleep", "mktemp", "rm", "dirname"):
        (tools / name).symlink_to(shutil.which(name))

    def run(script, *args, states="READY", exits="0", **env):
        for name, content in {"calls": "", "states": states, "exits": exits}.items():
            (tmp_path / name).write_text(content)
        env |= {"PATH": str(tools), "HOME": str(tmp_path), "TPU_NAME": "pod", "ZONE": "zone"}
        command = [tools / "bash", ROOT / "launch" / script, *args]
        done = subprocess.run(
            command, env={**env, "RETRY_SECONDS": "0"}, capture_output=True, text=True, timeout=300
        )
        return done, [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]

    return run


def pythons(calls):
    return [call for call in calls if call["name"] == "python"]


@pytest.mark.parametrize("start", [["tpu_pod.sh", "run"], ["slurm.sh"]])
def test_overrides_arrive_unchanged(launch, start):
    done, calls = launch(*start, *AWKWARD)
    (python,) = pythons(calls)
    assert done.returncode == 0
    assert python["args"] == ["-m", "jaxnoise.train", *AWKWARD]
    assert python["env"] == {"JAXNOISE_CLUSTER": "auto"}


def test_an_array_task_takes_its_shard(launch):
    _, calls = launch(
        "slurm_sweep.sh", *AWKWARD, SLURM_ARRAY_TASK_ID="7", SLURM_ARRAY_TASK_COUNT="8"
    )
    assert pythons(calls)[0]["args"] == ["-m", "jaxnoise.sweep", "--shard", "7/8", *AWKWARD]


def test_local_processes_get_their_ids_and_gpus_and_a_failure_shows(launch):
    done, calls = launch("local.sh", "2", *AWKWARD, exits="3", GPUS_PER_PROCESS="2")
    shares = {(c["env"]["JAXNOISE_PROCESS_ID"], c["env"]["JAX_LOCAL_DEVICE_IDS"]) for c in calls}
    assert shares == {("0", "0,1"), ("1", "2,3")}
    assert all(call["args"][2:] == AWKWARD for call in calls)
    assert done.returncode == 3


@pytest.mark.parametrize(
    ("code", "restarts", "requeued"),
    [
        (75, "", True),
        (75, "49", True),
        (75, "50", False),
        (143, "", True),
        (143, "2", False),
        (1, "", False),
    ],
)
def test_slurm_queues_again_only_after_a_signal_and_not_for_ever(launch, code, restarts, requeued):
    job = {"SLURM_JOB_ID": "12", "SLURM_RESTART_COUNT": restarts}
    done, calls = launch("slurm.sh", *AWKWARD, exits=str(code), **job)
    assert ("it again" in done.stderr) == (code != 1 and not requeued)
    assert done.returncode == code
    assert (calls[-1]["args"] == ["requeue", "12"]) == requeued


@pytest.mark.parametrize(
    ("states", "exits", "verbs", "code"),
    [
        (",PREEMPTED,READY", "255,0", "create scp ssh ssh delete create scp ssh ssh", 0),
        ("READY", "75,0", "scp ssh ssh ssh", 0),
        ("REPAIRING,READY", "0", "scp ssh ssh", 0),
        ("READY", "1", "scp ssh ssh", 1),
    ],
)
def test_a_pod_is_made_again_only_after_preemption(launch, states, exits, verbs, code):
    done, calls = launch("tpu_pod.sh", "keep", *AWKWARD, states=states, exits=exits)
    used = [call["args"][3] for call in calls if call["name"] == "gcloud"]
    assert [verb for verb in used if verb != "list"] == verbs.split()
    assert done.returncode == code


@pytest.mark.parametrize(("failing", "states"), [("scp", ",READY"), ("create", ""), ("list", "")])
def test_a_failed_set_up_ends_soon_with_a_way_to_delete_the_pod(launch, failing, states):
    done, calls = launch("tpu_pod.sh", "keep", *AWKWARD, states=states, FAILING=failing)
    assert [call["args"][3] for call in calls if call["name"] == "gcloud"].count(failing) == 2
    assert done.returncode == 1
    name, zone, script, verb = shlex.split(done.stderr.rpartition("deleted: ")[2])
    assert (name, zone) == ("TPU_NAME=pod", "ZONE=zone")
    assert launch(script, verb)[1][0]["args"][3:5] == ["delete", "pod"]


def test_a_full_zone_is_waited_for_after_a_preemption(launch):
    states = "READY,PREEMPTED,,,,,,,READY"
    done, _ = launch("tpu_pod.sh", "keep", *AWKWARD, states=states, exits="255,0", FAILING="create")
    assert done.returncode == 0


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_the_hub_token_reaches_the_pod_and_no_log_or_command_line(launch, tmp_path, flags):
    (tmp_path / "tmp").mkdir()
    env = {"HF_TOKEN": "made-up-token", "SHELLOPTS": "xtrace", "TMPDIR": str(tmp_path / "tmp")}
    done, calls = launch("tpu_pod.sh", *flags, "run", *AWKWARD, **env)
    assert done.returncode == 0 and "+ tpu scp" in done.stderr
    assert "made-up-token" not in done.stdout + done.stderr + json.dumps(calls)
    assert "HF_TOKEN_PATH=.hf_token" in done.stdout + json.dumps(calls)
    assert flags or (tmp_path / "jaxnoise/.hf_token").read_text() == "made-up-token"
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "--version tpu-ubuntu2204-base"),
        ({"ACCELERATOR": "v5litepod-16"}, "--version v2-alpha-tpuv5-lite "),
        ({"ACCELERATOR": "v5p-32"}, "--version v2-alpha-tpuv5 "),
        ({"ACCELERATOR": "v6e-16"}, "--version v2-alpha-tpuv6e "),
        ({"ACCELERATOR": "v9-8"}, "Set RUNTIME"),
        ({"ACCELERATOR": "v9-8", "RUNTIME": "mine"}, "--version mine"),
        ({"AUTOCHECKPOINT": "1"}, "gcloud alpha compute .* --autocheckpoint-enabled"),
    ],
)
def test_a_pod_gets_its_accelerators_image(launch, env, words):
    done, _ = launch("tpu_pod.sh", "--dry-run", "create", **env)
    assert re.search(words, done.stdout + done.stderr)
    assert done.returncode == (2 if words == "Set RUNTIME" else 0)


@pytest.mark.parametrize("verb", ["run", "keep"])
def test_a_pod_refuses_a_folder_that_would_die_with_it(launch, verb):
    done, calls = launch("tpu_pod.sh", verb, "--workdir", "runs/a", states="")
    assert done.returncode == 2 and "gs://" in done.stderr
    assert not calls


@pytest.mark.parametrize(
    "start", [["tpu_pod.sh", "keep"], ["slurm.sh"], ["slurm_sweep.sh"], ["local.sh", "2"]]
)
def test_a_dry_run_prints_and_runs_nothing(launch, start):
    done, calls = launch(start[0], "--dry-run", *start[1:], *AWKWARD[:2], *AWKWARD[3:])
    words = shlex.split(done.stdout.splitlines()[-1])
    if start[0] == "tpu_pod.sh":
        words = shlex.split(words[words.index("--command") + 1])
    assert words[-4:] == [*AWKWARD[:2], *AWKWARD[3:]]
    assert not calls
