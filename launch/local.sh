#!/usr/bin/env bash
# Trains with N processes on this machine, as a pod would, over the loopback interface.
#
#   launch/local.sh [--dry-run] N --config quickstart --workdir runs/two
#
# PORT (default 23456) must be free. PYTHON defaults to python. With GPUs, set GPUS_PER_PROCESS.
set -euo pipefail

dry=
if [[ ${1-} == --dry-run ]]; then dry=1 && shift; fi
if [[ ! ${1-} =~ ^[1-9][0-9]*$ ]]; then
  echo "Usage: $0 [--dry-run] PROCESSES --config CONFIG [ARGUMENT ...]" >&2
  exit 2
fi
count=$1
shift

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' TERM INT HUP
for ((id = 0; id < count; id++)); do
  command=(env "JAXNOISE_CLUSTER=127.0.0.1:${PORT:-23456}" "JAXNOISE_PROCESSES=$count" "JAXNOISE_PROCESS_ID=$id")
  if [[ -n ${GPUS_PER_PROCESS-} ]]; then
    gpus=$(seq -s, $((id * GPUS_PER_PROCESS)) $(((id + 1) * GPUS_PER_PROCESS - 1)))
    command+=("JAX_LOCAL_DEVICE_IDS=${gpus%,}")
  fi
  command+=("${PYTHON:-python}" -m jaxnoise.train "$@")
  if [[ $dry ]]; then
    printf '%q ' "${command[@]}" && echo
  else
    "${command[@]}" &
    pids+=($!)
  fi
done

worst=0
for pid in ${pids[@]+"${pids[@]}"}; do
  # A signal cuts `wait` short while the process is still saving.
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || worst=$?
done
exit "$worst"
