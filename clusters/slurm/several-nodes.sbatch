#!/usr/bin/env bash
# From an activated environment that all nodes can read:
#   sbatch clusters/slurm/several-nodes.sbatch rashomon --model mlp --data mnist --out runs/a
# Compute nodes may have no internet: run the command once with --check on a login node, which
# fills the caches of data and pretrained weights.
#SBATCH --job-name=rayx
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=1
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
head=$(getent ahostsv4 "${nodes[0]}" | awk 'NR == 1 {print $1}')
started=()

# Other users share these nodes, so the job has a token of its own, in a file that only you can read.
secrets=$(mktemp -d "$HOME/.rayx-job-XXXXXX")
python -c 'import secrets; print(secrets.token_hex(32))' >"$secrets/token"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$secrets/token
export RAY_USAGE_STATS_ENABLED=0 HF_HUB_OFFLINE=1
# If /dev/shm is too small for the object store, Ray puts it on disk, and does not refuse.
export RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE=1

# Not `ray stop`, which would also end your other jobs on these nodes.
finish() {
  rm -rf "$secrets" # First, since Slurm may not wait for Ray to end.
  kill "${started[@]}" 2>/dev/null || true
  wait
}
trap finish EXIT
trap 'exit 143' INT TERM

start_on() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" --overlap \
    ray start --block --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" \
    --object-store-memory $((${SLURM_MEM_PER_NODE:-8192} * 1024 * 1024 / 4)) \
    --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0 "${@:2}" >&2 &
  started+=($!)
}

start_on "${nodes[0]}" --head --node-ip-address "$head" --port "$port" --include-dashboard false \
  --ray-client-server-port $((port + 10000)) --temp-dir "/tmp/rayx-$SLURM_JOB_ID"
echo "Waiting for Ray's head on ${nodes[0]}." >&2
until timeout 30 ray health-check --address "$head:$port" >/dev/null 2>&1; do
  if ! kill -0 "${started[0]}" || ((SECONDS > 300)); then
    echo "Ray's head did not start." >&2
    exit 1
  fi
  sleep 2
done
for node in "${nodes[@]:1}"; do
  start_on "$node" --address "$head:$port"
done

# The search begins on the head, and takes in each node as it joins.
rayx "$@" --address "$head:$port" --cpus-per-evaluator "${CPUS_PER_EVALUATOR:-1}" --resume-if-exists &
started=($! "${started[@]}")
wait $!
