#!/usr/bin/env bash
# Rebuilds the committed PTX beside each given .cu file, or all of it.
#
# A driver refuses PTX newer than itself, so this needs nvcc 12.0 (set NVCC if it is not on PATH).
# The first lines record the sources' hashes, which lets `cargo test` notice stale PTX without nvcc.
# A source that needs more than compute_60 says so in a line such as `// arch: compute_80`.
set -euo pipefail
nvcc=${NVCC:-nvcc}
"$nvcc" --version | grep -q 'release 12\.0' || { echo "error: $nvcc is not nvcc 12.0" >&2; exit 1; }

if [ $# -eq 0 ]; then
    cd "$(dirname "$0")/.."
    mapfile -t sources < <(find kernels src tests examples -name '*.ptx' | sed 's/ptx$/cu/' | sort)
    set -- "${sources[@]}"
fi

for source in "$@"; do (
    cd "$(dirname "$source")"
    name=$(basename "$source" .cu)
    arch=$(sed -n 's|^// arch: ||p' "$name.cu")
    ptx=$("$nvcc" -ptx -lineinfo -std=c++17 -arch="${arch:-compute_60}" "$name.cu" -o /dev/stdout)
    {
        "$nvcc" -MM -std=c++17 -arch="${arch:-compute_60}" "$name.cu" | tr ' ' '\n' | grep -E '^[^/].*\.cuh?$' | sort -u |
            xargs sha256sum | sed 's|^|// source |'
        # Line information must not record where this checkout or the toolkit is.
        sed -E -e 's|^(\s*\.file\s+[0-9]+ ")[^"]*/include/|\1toolkit/include/|' \
            -e "s|^(\s*\.file\s+[0-9]+ \")$PWD/|\1|" <<<"$ptx"
    } >"$name.ptx"
) done
