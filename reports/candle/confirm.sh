#!/usr/bin/env bash
# Builds and runs the given confirmations, or all of them, on this machine's GPU.
# Each exits with 1 while its defect is there. The largest needs 17 GiB of GPU memory.
set -euo pipefail
here=$(dirname "$0")
sources=$here/../../examples/candle/candle-kernels
[ -d "$sources" ] || "$here/../../examples/candle/fetch.sh"
[ $# -gt 0 ] || set -- "$here"/*/*.cu

program=$(mktemp)
trap 'rm -f "$program"' EXIT
status=0
for file in "$@"; do
    nvcc -std=c++17 -O3 --expt-relaxed-constexpr -arch=native -I "$sources" "$file" -o "$program" || exit 2
    "$program" || status=$((status | $?))
done
exit $status
