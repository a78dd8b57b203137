#!/usr/bin/env bash
# Runs each script from `warpfuzz export --to py` in a plain Python process. One that shows no defect there runs
# again under compute-sanitizer. It prints how each failed, and exits with 1 if any showed no defect.
set -uo pipefail
[ $# -gt 0 ] || { echo "usage: $0 SCRIPT.py..." >&2; exit 2; }
# A host backtrace takes long, for it reads PyTorch's symbols.
sanitizer=(compute-sanitizer --error-exitcode 1 --print-limit 1 --show-backtrace device --report-api-errors no)
defect='^=+ (Invalid|Misaligned| +at .*0x)|^AssertionError|^RuntimeError: Mismatch in shape|^Fatal Python error|Error: .*(CUDA (driver )?error|_STATUS_EXECUTION_FAILED)'
unrelated='out of memory|not compiled with CUDA'
# A library that cannot start proves nothing, though an error after it may.
vague='_STATUS_(NOT_INITIALIZED|ALLOC_FAILED|INTERNAL_ERROR)|CUDA error: unknown error'
status=0

# Runs the command, and prints the defect that it shows, if any.
shows() {
    local how=$1 shown
    said=$("${@:2}" "$script" 2>&1)
    # Python can also abort as it exits, which is not the op's doing.
    [[ $said == *"Fatal Python error"* && $said != *" in run"* ]] && return 1
    # An error that is no stated limit shows as itself.
    if [[ $(head -n 3 "$script" | tr -d '\n#') == *": it raised "* && $said == *" in run"* ]]; then
        shown=$(grep -E '^[A-Za-z_.]*Error: ' <<<"$said" | tail -n 1)
        [[ -n $shown && ! $shown =~ $unrelated|$vague ]] && echo "$script: $how: ${shown:0:300}" && return 0
    fi
    # The next line has the values, or the kernel's name.
    shown=$(grep -E -m1 -A1 "$defect" <<<"$(grep -Ev "^$|$vague" <<<"$said")" | tr -s '=\n ' ' ') || return 1
    [[ $shown =~ $unrelated ]] && return 1
    shown=${shown%% Search for *}
    echo "$script: $how: ${shown:0:300}"
}

for script in "$@"; do
    # A process that dies of a signal prints nothing without the fault handler.
    shows plain python3 -X faulthandler && continue
    [[ ! $said =~ $unrelated ]] && shows sanitizer env PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${sanitizer[@]}" python3 && continue
    echo "$script: not confirmed: $(tail -n 1 <<<"$said")"
    status=1
done
exit $status
