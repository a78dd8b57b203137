#!/usr/bin/env bash
#SBATCH --job-name=warpfuzz
# One shard of the campaign that submit.sh starts. Slurm shows it only its own GPU.
shards=$1 folder=$2
shift 2
exec "${WARPFUZZ:-warpfuzz}" fuzz --shard "$SLURM_ARRAY_TASK_ID/$shards" \
    --corpus "${CORPUS:-corpus}" --report "$folder/shard-$SLURM_ARRAY_TASK_ID" "$@"
