#!/usr/bin/env bash
# Runs a command where no packet can leave, and where it can see and end no other process:
#
#   tests/isolated.sh COMMAND…
#
# It needs iproute2, and root or user namespaces. The default route leads to an interface, `nowhere`,
# whose other end is unused, so that a test can count what tried to get out. No Ray in here looks
# for cloud metadata: see offline/sitecustomize.py.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
  user=()
  [ "$(id -u)" = 0 ] || user=(--map-root-user)
  exec unshare "${user[@]}" --net --pid --fork --kill-child --mount-proc "$0" --inside "$@"
fi

ip link set lo up
ip link add name nowhere type veth peer name unused
ip address add 10.99.0.1/24 dev nowhere
for end in nowhere unused; do
  ip link set "$end" addrgenmode none arp off up
done
ip route add default dev nowhere
export RAYX_ISOLATED=1 RAY_USAGE_STATS_ENABLED=0
PYTHONPATH=$(realpath "$(dirname "$0")")/offline${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPATH
# Not exec: as the first process, this shell collects the orphans.
"${@:2}"
exit
