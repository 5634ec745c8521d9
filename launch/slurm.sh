#!/usr/bin/env bash
# Trains one run on GPU nodes, a process per node. It saves before the time limit, and queues again.
#
#   sbatch --nodes=2 --gpus-per-node=4 launch/slurm.sh --config CONFIG --workdir SHARED_DIR
#   launch/slurm.sh --dry-run --config CONFIG --workdir SHARED_DIR
#
# MAX_REQUEUES (default 50) bounds how often it queues again.
#
#SBATCH --job-name=jaxnoise
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --signal=TERM@180
#SBATCH --open-mode=append
set -euo pipefail

command=(srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-8}" env JAXNOISE_CLUSTER=auto "${PYTHON:-python}" -m jaxnoise.train)
if [[ ${1-} == --dry-run ]]; then
  printf '%q ' "${command[@]}" "${@:2}" && echo
  exit
fi

status=0
"${command[@]}" "$@" || status=$?
limit=${MAX_REQUEUES:-50}
case $status in
  75) advice="Submit it again to resume." ;;
  143) # SIGTERM when there was nothing to save, which repeats if starting outlasts the time limit.
    limit=$((limit < 2 ? limit : 2))
    advice="It was stopped outside training: submit it again with a longer --time."
    ;;
  *) exit "$status" ;;
esac
if ((${SLURM_RESTART_COUNT:-0} < limit)); then
  scontrol requeue "$SLURM_JOB_ID"
else
  echo "Not queueing again after ${SLURM_RESTART_COUNT:-0} restarts. $advice" >&2
fi
exit "$status"
