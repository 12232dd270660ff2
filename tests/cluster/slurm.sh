#!/usr/bin/env bash
# Starts a Slurm of two nodes on this machine, submits a batch script, and requeues it mid-run.
#
#   tests/isolated.sh tests/cluster/slurm.sh SCRIPT NODES OUT COMMAND…
#
# It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. The nodes claim the memory
# and the GPU that the scripts ask for, and /dev/shm is small.
set -euo pipefail
[ -n "$RAYX_ISOLATED" ]

script=$1 nodes=$2 out=$3
scratch=$(mktemp -d /tmp/slurm-XXXX)
trap 'tail -n 20 "$scratch"/*.log >&2; rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
export SLURM_CONF=$scratch/slurm.conf
mount -t tmpfs -o size=64m none /dev/shm
printf '127.0.0.1 localhost\n10.99.0.1 %s n1 n2\n' "$(hostname)" >"$scratch/hosts"
mount --bind "$scratch/hosts" /etc/hosts

mknod "$scratch/gpu" c 1 3
echo "Name=gpu File=$scratch/gpu" >"$scratch/gres.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)
SlurmUser=root
AuthInfo=socket=$scratch/munge,cred_expire=10
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool-%n
SlurmctldPidFile=$scratch/control.pid
SlurmdPidFile=$scratch/%n.pid
SlurmctldLogFile=$scratch/control.log
SlurmdLogFile=$scratch/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n[1-2] NodeHostname=$(hostname -s) Port=[7001-7002] CPUs=16 RealMemory=70000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
CONF

(umask 077 && head -c 64 /dev/urandom >"$scratch/key")
munged --force --socket "$scratch/munge" --key-file "$scratch/key" --pid-file "$scratch/munge.pid" \
  --log-file "$scratch/munge.log" --seed-file "$scratch/seed"
slurmctld
slurmd -N n1
slurmd -N n2

retry() {
  for _ in $(seq 1200); do "$@" >/dev/null 2>&1 && return; sleep 0.5; done
  return 1
}
state_is() { scontrol show job "$job" | grep -qE "JobState=($1)"; }
has_begun() { [ -e "$out/shards/000002/shard.json" ] || state_is FAILED; }

job=$(sbatch --parsable --nodes "$nodes" --cpus-per-task 1 --output job.log "$script" "${@:4}" --out "$out")
retry has_begun
scontrol requeue "$job"
retry state_is PENDING
scontrol update "JobId=$job" StartTime=now
retry state_is 'COMPLETED|FAILED'
scontrol show job "$job"
