#!/usr/bin/env bash
# Trains on a Cloud TPU pod. Set TPU_NAME and ZONE, and run it from a clone.
#
#   launch/tpu_pod.sh [--dry-run] create | install | delete
#   launch/tpu_pod.sh [--dry-run] run  --config CONFIG --workdir gs://BUCKET/RUN
#   launch/tpu_pod.sh [--dry-run] keep --config CONFIG --workdir gs://BUCKET/RUN
#
# `install` copies the committed tree to every worker. `keep` is `run`, with the pod made again
# after each pre-emption. Optional:
#
#   ACCELERATOR, RUNTIME         The kind of pod (v4-32), and its image if not the usual one.
#   SPOT=1                       A cheaper pod, which can be pre-empted.
#   AUTOCHECKPOINT=1             Save before maintenance. It needs gcloud's alpha commands.
#   MAX_RESTARTS, RETRY_SECONDS  How often `keep` tries again (100), and how long it waits (60).
#   TFDS_DATA_DIR, HF_TOKEN      Passed on to the run.
set -euo pipefail

dry=
if [[ ${1-} == --dry-run ]]; then dry=1 && shift; fi
: "${TPU_NAME:?Set TPU_NAME to the name of the pod.}" "${ZONE:?Set ZONE, such as us-central2-b.}"

readonly WAIT=3 # The status of `revive` while the pod is being made or repaired.

call() {
  if [[ $dry ]]; then printf '%q ' "$@" && echo; else "$@"; fi
}

tpu() {
  call gcloud compute tpus tpu-vm "$@" --zone "$ZONE"
}

on_all_workers() {
  tpu ssh "$TPU_NAME" --worker=all --command "$1"
}

# From https://cloud.google.com/tpu/docs/runtimes.
usual_runtime() {
  case $1 in
    v[234]-*) echo tpu-ubuntu2204-base ;;
    v5litepod-* | v5e-*) echo v2-alpha-tpuv5-lite ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v6e-*) echo v2-alpha-tpuv6e ;;
    *) echo "Set RUNTIME to the software version for $1." >&2 && return 2 ;;
  esac
}

create() {
  local accelerator=${ACCELERATOR:-v4-32} runtime
  runtime=${RUNTIME:-$(usual_runtime "$accelerator")} || exit 2
  call gcloud ${AUTOCHECKPOINT:+alpha} compute tpus tpu-vm create "$TPU_NAME" --zone "$ZONE" \
    --accelerator-type "$accelerator" --version "$runtime" \
    ${SPOT:+--spot} ${AUTOCHECKPOINT:+--autocheckpoint-enabled}
}

delete() {
  tpu delete "$TPU_NAME" --quiet
}

install() {
  local archive=$scratch/jaxnoise.tar
  # The images' own Python is too old, so uv brings one.
  call git -C "$(dirname "$0")/.." archive --output "$archive" HEAD &&
    tpu scp "$archive" "$TPU_NAME:jaxnoise.tar" --worker=all &&
    on_all_workers "mkdir -p jaxnoise && tar -xf jaxnoise.tar -C jaxnoise && cd jaxnoise &&
      python3 -m pip install --quiet uv && python3 -m uv venv --allow-existing --python 3.14 &&
      python3 -m uv pip install --python .venv -r requirements.txt -e '.[tpu]'"
}

# As a private file: a command line would show it to `ps`, and in gcloud's logs.
send_token() {
  local file=$scratch/token
  if [[ ! $dry ]]; then (set +x && umask 077 && printf %s "$HF_TOKEN" >"$file"); fi
  tpu scp "$file" "$TPU_NAME:jaxnoise/.hf_token" --worker=all
}

run() {
  local command
  if [[ ${HF_TOKEN:+set} ]]; then send_token || return; fi
  # The remote shell reads the command a second time, so every word is quoted for it.
  command=$(printf '%q ' env JAXNOISE_CLUSTER=auto ${TFDS_DATA_DIR:+"TFDS_DATA_DIR=$TFDS_DATA_DIR"} \
    ${HF_TOKEN:+HF_TOKEN_PATH=.hf_token} .venv/bin/python -m jaxnoise.train "$@")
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
  now=$(state) || return 1
  case $now in
    READY) ;;
    PREEMPTED | TERMINATED) installed= && delete && create ;;
    '') installed= && create ;;
    *) return "$WAIT" ;;
  esac || return 1
  if [[ ! $installed ]]; then install && installed=1 || return 1; fi
}

keep() {
  local installed='' started='' failures=0 attempt status
  if [[ $dry ]]; then create && install && run "$@" && return; fi
  for ((attempt = 0; attempt <= ${MAX_RESTARTS:-100}; attempt++)); do
    revive && status=0 || status=$?
    if ((status == 0)); then
      started=1 failures=0
      run "$@" && return || status=$?
      sleep "${RETRY_SECONDS:-60}"
      # 75 and 143 follow a signal, and 255 a lost connection. Other failures would repeat.
      if [[ ! $status =~ ^(75|143|255)$ && $(state) == READY ]]; then return "$status"; fi
      continue
    fi
    # After a pre-emption a zone may stay full for hours, at no cost. Anything else gets one more
    # try, since a new pod can refuse its first connection.
    if ((status != WAIT)) && [[ ! $started || $(state) == READY ]] && ((++failures > 1)); then
      echo "Could not set up the pod. Mend the error above; the same command resumes." >&2
      return 1
    fi
    sleep "${RETRY_SECONDS:-60}"
  done
  echo "Gave up after ${MAX_RESTARTS:-100} restarts. The same command resumes." >&2
  return 1
}

finish() {
  rm -rf "$scratch"
  if [[ ! $dry && $verb != delete ]]; then
    printf 'A pod is billed until it is deleted: TPU_NAME=%q ZONE=%q %q delete\n' \
      "$TPU_NAME" "$ZONE" "$0" >&2
  fi
}

# Anywhere else, each worker would write a run folder of its own, and lose it with the machine.
if [[ ${1-} =~ ^(run|keep)$ && ! " $* " =~ \ --workdir[\ =]gs:// ]]; then
  echo "A pod needs a work directory in a bucket: --workdir gs://BUCKET/RUN" >&2
  exit 2
fi
if [[ ! ${1-} =~ ^(create|install|run|keep|delete)$ ]]; then
  echo "Usage: $0 [--dry-run] create|install|run|keep|delete [ARGUMENT ...]" >&2
  exit 2
fi
verb=$1 scratch=$(mktemp -d)
trap finish EXIT
"$@"
