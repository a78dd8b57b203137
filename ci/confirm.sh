#!/usr/bin/env bash
# Runs each script from `warpfuzz export --to py` in a plain Python process. One that passes there runs
# again under compute-sanitizer. It prints how each failed, and exits with 1 if any showed no defect.
set -uo pipefail
[ $# -gt 0 ] || { echo "usage: $0 SCRIPT.py..." >&2; exit 2; }
# A host backtrace takes long, for it reads PyTorch's symbols.
sanitizer=(compute-sanitizer --error-exitcode 1 --print-limit 1 --show-backtrace device --report-api-errors no)
defect='^=+ (Invalid|Misaligned)|^AssertionError|^RuntimeError: Mismatch in shape|^Fatal Python error|Error: .*(CUDA error|_STATUS_EXECUTION_FAILED)'
unrelated='out of memory|not compiled with CUDA'
status=0

for script in "$@"; do
    how=plain
    # A process that dies of a signal prints nothing without the fault handler.
    if said=$(python3 -X faulthandler "$script" 2>&1); then
        how=sanitizer
        said=$(PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${sanitizer[@]}" python3 "$script" 2>&1)
    fi
    # The next line has the values, or the kernel's name.
    if shown=$(grep -E -m1 -A1 "$defect" <<<"${said//$'\n\n'/$'\n'}" | tr -s '=\n ' ' ') && [[ ! $shown =~ $unrelated ]]; then
        shown=${shown%% Search for *}
        echo "$script: $how: ${shown:0:300}"
    else
        echo "$script: not confirmed: $(tail -n 1 <<<"$said")"
        status=1
    fi
done
exit $status
