#!/usr/bin/env bash
# Runs each given script, or all of them, in a plain Python process. One that passes there runs again
# under compute-sanitizer. It prints how each failed, and exits with 1 if any did not.
set -uo pipefail
[ $# -gt 0 ] || set -- "$(dirname "$0")"/*/*.py
# A host backtrace takes long, for it reads PyTorch's symbols.
sanitizer=(compute-sanitizer --error-exitcode 1 --print-limit 1 --show-backtrace device --report-api-errors no)
status=0

for script in "$@"; do
    if ! said=$(python3 "$script" 2>&1); then
        echo "$script: plain: $(grep -E 'Error|^Absolute' <<<"$said" | grep -v '^ \|^Search' | tr '\n' ' ')"
    elif ! said=$(PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${sanitizer[@]}" python3 "$script" 2>&1); then
        echo "$script: sanitizer: $(grep -A1 -m1 -E 'Invalid|Error|error' <<<"$said" | tr -d '=\n' | tr -s ' ' | cut -c1-240)"
    else
        echo "$script: passes"
        status=1
    fi
done
exit $status
