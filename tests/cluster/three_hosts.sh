#!/usr/bin/env bash
# Three hosts in network namespaces, each with a /tmp and a /dev/shm of its own, search together and
# write to an S3 server. One host's link is cut mid-run. The run must finish as an undisturbed one does.
#
# It needs root, iproute2, and SeaweedFS's `weed`, outside /tmp. No traffic can leave the namespaces.
set -euo pipefail

name=rx$$
scratch=$(mktemp -d /var/tmp/rayx-hosts-XXXX)
search=(rashomon --model mlp --data digits --budget 3000 --cpus-per-evaluator 1 --json)

python -c 'import secrets; print(secrets.token_hex(32))' >"$scratch/token"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$scratch/token RAY_USAGE_STATS_ENABLED=0
export AWS_ACCESS_KEY_ID=rayx AWS_SECRET_ACCESS_KEY=rayx-secret AWS_EC2_METADATA_DISABLED=true
export AWS_DEFAULT_REGION=us-east-1
cp -r "$(dirname "$0")/../offline" "$scratch" # The hosts would not see a checkout in /tmp.
export PYTHONPATH=$scratch/offline${PYTHONPATH:+:$PYTHONPATH}
server="endpoint_override=10.77.0.1:8333&scheme=http&region=us-east-1"
out="s3://runs/audit?$server"
declare -A keeper

finish() {
  for host in 1 2 3; do
    ip netns pids "$name-$host" 2>/dev/null | xargs -r kill -9 2>/dev/null || true
    ip netns delete "$name-$host" 2>/dev/null || true
  done
  wait 2>/dev/null
  rm -rf "$scratch"
}
trap finish EXIT

on() { nsenter --target "${keeper[$1]}" --net --mount --wd="$scratch" "${@:2}"; }
retry() {
  for _ in $(seq 240); do "$@" >/dev/null 2>&1 && return; sleep 0.5; done
  "$@"
}

for host in 1 2 3; do
  ip netns add "$name-$host"
  ip -n "$name-$host" link set lo up
  ip netns exec "$name-$host" unshare --mount sh -c \
    "mount -t tmpfs none /tmp && mount -t tmpfs none /dev/shm && touch $scratch/up-$host && exec sleep infinity" &
  keeper[$host]=$!
  retry test -e "$scratch/up-$host"
done
ip -n "$name-1" link add lan type bridge
for host in 2 3; do
  ip -n "$name-1" link add "to-$host" type veth peer name lan netns "$name-$host"
  ip -n "$name-1" link set "to-$host" master lan up
done
for host in 1 2 3; do
  ip -n "$name-$host" address add "10.77.0.$host/24" dev lan
  ip -n "$name-$host" link set lan up
  ip -n "$name-$host" route add default dev lan
done

mkdir "$scratch/s3"
on 1 weed server -s3 -dir="$scratch/s3" -ip=10.77.0.1 -master.volumeSizeLimitMB=256 \
  >"$scratch/s3.log" 2>&1 &
start() {
  on "$1" ray start --node-ip-address "10.77.0.$1" --object-store-memory 300000000 "${@:2}" >/dev/null
}
start 1 --head --num-cpus 0 --include-dashboard false
start 2 --address 10.77.0.1:6379 --num-cpus 1
start 3 --address 10.77.0.1:6379 --num-cpus 1
retry on 1 python -c "from pyarrow import fs
bucket, _ = fs.FileSystem.from_uri('s3://runs?$server&allow_bucket_creation=true')
bucket.create_dir('runs')
bucket.open_output_stream('runs/ready').write(b'1')"

on 1 rayx "${search[@]}" --address 10.77.0.1:6379 --out "$out" >"$scratch/cut.json" &
driver=$!
on 1 python -c "import rayx, time
for _ in range(600):
    try:
        if rayx.open_run('$out').trials['evaluator'].nunique() > 1:
            break
    except (rayx.InputError, KeyError):
        pass
    time.sleep(0.5)"
ip -n "$name-1" link set to-3 down
cut=$(date +%s.%N)
echo "Host 3 is cut off."
wait $driver

on 1 rayx "${search[@]}" --address 10.77.0.1:6379 --out undisturbed >/dev/null
on 1 python -c "import rayx
cut, calm = rayx.open_run('$out'), rayx.open_run('undisturbed')
early = cut.trials['eval_started'] < $cut
assert cut.trials['evaluator'][early].nunique() == 2 and not early.all()
assert [(m.trial, m.val_loss) for m in cut.members] == [(m.trial, m.val_loss) for m in calm.members]
assert rayx.analyze('$out', ensemble=False).rashomon['ambiguity'] == calm.summary.ambiguity
stall = cut.trials['eval_started'].sort_values().diff().max()
print(f'{len(cut.members)} members, as undisturbed. {(~early).sum()} evaluations came after the cut; the longest stall was {stall:.1f} s.')"
