#!/usr/bin/env bash
# Puts the unmodified CUDA sources of the candle-kernels crate in ./candle-kernels. Builds nothing.
set -euo pipefail
cd "$(dirname "$0")"
version=0.11.1

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cargo init --quiet --lib --vcs none --name sources "$scratch"
echo "candle-kernels = \"=$version\"" >>"$scratch/Cargo.toml"
cargo vendor --quiet --respect-source-config --manifest-path "$scratch/Cargo.toml" "$scratch/vendor"
rm -rf candle-kernels
mv "$scratch/vendor/candle-kernels/src" candle-kernels
