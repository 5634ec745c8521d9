#!/usr/bin/env bash
# Trains on a Cloud TPU pod. Set TPU_NAME and ZONE, and run it from a clone.
#
#   launch/tpu_pod.sh [--dry-run] create | install | delete
#   launch/tpu_pod.sh [--dry-run] run  --config CONFIG --workdir gs://BUCKET/RUN
#   launch/tpu_pod.sh [--dry-run] keep --config CONFIG --workdir gs://BUCKET/RUN
#
# `install` copies the committed tree to every worker. `keep` is `run`, with the pod made again
# after each pre-emption. Optional: ACCELERATOR, RUNTIME, SPOT=1, MAX_RESTARTS, RETRY_SECONDS,
# and TFDS_DATA_DIR, which is passed on.
set -euo pipefail

dry=
if [[ ${1-} == --dry-run ]]; then dry=1 && shift; fi
: "${TPU_NAME:?Set TPU_NAME to the name of the pod.}" "${ZONE:?Set ZONE, such as us-central2-b.}"

call() {
  if [[ $dry ]]; then printf '%q ' "$@" && echo; else "$@"; fi
}

tpu() {
  call gcloud compute tpus tpu-vm "$@" --zone "$ZONE"
}

on_all_workers() {
  tpu ssh "$TPU_NAME" --worker=all --command "$1"
}

create() {
  tpu create "$TPU_NAME" --accelerator-type "${ACCELERATOR:-v4-32}" \
    --version "${RUNTIME:-tpu-ubuntu2204-base}" ${SPOT:+--spot}
}

delete() {
  tpu delete "$TPU_NAME" --quiet
}

install() {
  local archive
  archive=$(mktemp) && trap 'rm -f "$archive"; trap - RETURN' RETURN
  # The images' own Python is too old, so uv brings one.
  call git -C "$(dirname "$0")/.." archive --output "$archive" HEAD &&
    tpu scp "$archive" "$TPU_NAME:jaxnoise.tar" --worker=all &&
    on_all_workers "mkdir -p jaxnoise && tar -xf jaxnoise.tar -C jaxnoise && cd jaxnoise &&
      python3 -m pip install --quiet uv && python3 -m uv venv --allow-existing --python 3.14 &&
      python3 -m uv pip install --python .venv -r requirements.txt -e '.[tpu]'"
}

run() {
  local command
  # The remote shell reads the command a second time, so every word is quoted for it.
  command=$(printf '%q ' env JAXNOISE_CLUSTER=auto ${TFDS_DATA_DIR:+"TFDS_DATA_DIR=$TFDS_DATA_DIR"} \
    .venv/bin/python -m jaxnoise.train "$@")
  # A run can outlive a lost connection. The lock makes the next one wait for it.
  on_all_workers "cd jaxnoise && flock .running $command"
}

# Prints nothing if there is no such pod, and fails if gcloud cannot tell.
state() {
  tpu list --filter "name~/$TPU_NAME\$" --format 'value(state)'
}

# Only a pod that is gone for good is deleted; any other state may pass.
revive() {
  local now
  now=$(state) || return
  case $now in
    READY) ;;
    PREEMPTED | TERMINATED) installed= && delete && create ;;
    '') installed= && create ;;
    *) false ;;
  esac || return
  [[ $installed ]] || { install && installed=1; }
}

keep() {
  local installed='' attempt status
  if [[ $dry ]]; then create && install && run "$@" && return; fi
  for ((attempt = 0; attempt <= ${MAX_RESTARTS:-100}; attempt++)); do
    status=255
    if revive; then run "$@" && return || status=$?; fi
    sleep "${RETRY_SECONDS:-60}"
    # 75 and 143 follow a signal, and 255 a lost connection. Other failures would repeat.
    if [[ ! $status =~ ^(75|143|255)$ && $(state) == READY ]]; then return "$status"; fi
  done
  echo "Gave up after ${MAX_RESTARTS:-100} restarts. The same command resumes." >&2
  return 1
}

# Anywhere else, each worker would write a run folder of its own, and lose it with the machine.
if [[ ${1-} =~ ^(run|keep)$ && ! " $* " =~ \ --workdir[\ =]gs:// ]]; then
  echo "A pod needs a work directory in a bucket: --workdir gs://BUCKET/RUN" >&2
  exit 2
fi
case ${1-} in
  create | delete | install | run | keep) "$@" ;;
  *) echo "Usage: $0 [--dry-run] create|install|run|keep|delete [ARGUMENT ...]" >&2 && exit 2 ;;
esac
