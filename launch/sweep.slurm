#!/usr/bin/env bash
#SBATCH --job-name=mwrjax-sweep --array=0-7 --gpus=1 --time=08:00:00 --requeue
# A sweep split over a job array that starts at 0. From the checkout, with .venv set up:
#   sbatch launch/sweep.slurm --config=ms_informer_table4 --workdir=runs/table4
set -euo pipefail
. .venv/bin/activate
mwrjax sweep --shard="$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
