#!/usr/bin/env bash
# Submits one campaign as a job array with a GPU for each shard, and a job that merges the results.
#
#     ci/slurm/submit.sh SHARDS FOLDER [TARGET or FLAG of `warpfuzz fuzz`]...
#
# FOLDER must be new, and on a file system that all nodes share. GRES= asks for no GPU.
# Prints the two job numbers.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 SHARDS FOLDER [FUZZ ARGUMENT]..." >&2; exit 2; }
shards=$1 folder=$2 here=$(dirname "$0") gres=${GRES-gpu:1}
shift 2
mkdir "$folder"

array=$(sbatch --parsable --array="1-$shards" ${gres:+--gres="$gres"} --output="$folder/shard-%a.log" \
    "$here/shard.sbatch" "$shards" "$folder" "$@")
# `afterany`, since a shard that finds a bug exits with 1, and a lost one must be reported.
merge=$(sbatch --parsable --dependency="afterany:${array%%;*}" --output="$folder/merge.log" \
    "$here/merge.sbatch" "$shards" "$folder")
echo "${array%%;*} ${merge%%;*}"
