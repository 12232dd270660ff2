#!/usr/bin/env bash
# A Ray cluster of several nodes on this machine, to try `--address` and `rayx submit`.
#
#   clusters/local.sh [WORKERS [CPUS_EACH [GPUS_EACH]]]
#
# The GPUs are logical: Ray deals them out whether or not the machine has any.
# Nothing listens or talks beyond loopback. It runs until Ctrl-C, and then ends only the processes that it started.
set -euo pipefail

workers=${1:-2}
cpus=${2:-1}
gpus=${3:-0}
port=${RAY_PORT:-6379}
dashboard=${RAY_DASHBOARD_PORT:-8265}
scratch=$(mktemp -d /tmp/rayx-XXXX)
started=()

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
if [ -z "${RAY_AUTH_TOKEN_PATH:-}" ]; then
  ray get-auth-token --generate >/dev/null
fi

finish() {
  kill "${started[@]}" 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap finish EXIT
trap exit INT TERM

node=(python "$(dirname "$0")/loopback_ray.py" start --block --object-store-memory 500000000
  --min-worker-port 0 --max-worker-port 0)

# The head's agent serves the jobs' logs. Given port 0, Ray 2.52 would look for it on the wrong one.
"${node[@]}" --head --num-cpus 0 --num-gpus 0 --port "$port" --dashboard-agent-listen-port $((port % 50000 + 10002)) \
  --dashboard-host 127.0.0.1 --dashboard-port "$dashboard" --ray-client-server-port $((port % 50000 + 10001)) \
  --temp-dir "$scratch" >"$scratch/head.log" 2>&1 &
started+=($!)

wait_for() {
  until grep -qs "Ray runtime started" "$1"; do
    kill -0 "$2" 2>/dev/null || { cat "$1" >&2; exit 1; }
    sleep 0.5
  done
}
wait_for "$scratch/head.log" $!

for number in $(seq "$workers"); do
  "${node[@]}" --address "127.0.0.1:$port" --num-cpus "$cpus" --num-gpus "$gpus" --dashboard-agent-listen-port 0 \
    >"$scratch/worker-$number.log" 2>&1 &
  started+=($!)
  wait_for "$scratch/worker-$number.log" $!
done

echo "Ready: --address 127.0.0.1:$port, or rayx submit --address http://127.0.0.1:$dashboard"
wait "${started[0]}"
