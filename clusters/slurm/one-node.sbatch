#!/usr/bin/env bash
# From an activated environment:
#   sbatch clusters/slurm/one-node.sbatch rashomon --model mlp --data mnist --out runs/a
# Compute nodes may have no internet: run the command once with --check on a login node, which
# fills the caches of data and pretrained weights.
#SBATCH --job-name=rayx
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=1
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export HF_HUB_OFFLINE=1
unset RAY_ADDRESS

# rayx starts a private Ray within the allocation. A requeued job continues the same run.
exec rayx "$@" --resume-if-exists
