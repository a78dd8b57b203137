#!/usr/bin/env bash
#SBATCH --job-name=warpfuzz-merge
# Joins the shards' reports, and names any shard that left none.
shards=$1 folder=$2 parts=()
for number in $(seq "$shards"); do parts+=("$folder/shard-$number"); done
exec "${WARPFUZZ:-warpfuzz}" merge "${parts[@]}" --corpus "${CORPUS:-corpus}" --report "$folder/merged"
