#!/usr/bin/env bash
#SBATCH --job-name=mwrjax-sweep --array=0-7 --gpus=1 --cpus-per-task=8 --time=08:00:00 --requeue
# A sweep split into SHARDS parts, one for each task of a job array. From the checkout, with .venv set up:
#   sbatch launch/sweep.slurm --config=ms_informer_table4 --workdir=runs/table4
# For another number of parts, set SHARDS and --array to match. To run one part again, as with --array=3, keep SHARDS.
set -euo pipefail
. .venv/bin/activate
exec mwrjax sweep --shard="$SLURM_ARRAY_TASK_ID/${SHARDS:-8}" "$@"
