#!/usr/bin/env bash
#SBATCH --job-name=mwrjax --nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=16 --time=04:00:00 --requeue
# One training over several hosts, which share the run folder. From the checkout, with .venv set up:
#   sbatch launch/train.slurm --config=ms_informer:paper --workdir=runs/paper
set -euo pipefail
. .venv/bin/activate
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c 'exec mwrjax train --host_index="$SLURM_PROCID" "$@"' mwrjax \
    --coordinator="$first:$((20000 + SLURM_JOB_ID % 10000))" --hosts="$SLURM_NTASKS" "$@"
