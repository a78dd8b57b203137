#!/usr/bin/env bash
# The regression job: replays the corpus, then runs a short seeded campaign.
#
#     ci/regression.sh [TARGET or FLAG of `warpfuzz fuzz`]...
#
# It exits as warpfuzz does, and leaves junit.xml, report.sarif, summary.md and report.html in $REPORT.
set -uo pipefail
warpfuzz=${WARPFUZZ:-warpfuzz}
report=${REPORT:-warpfuzz-report}
corpus=${CORPUS:-corpus}
common=(--device "${DEVICE:-auto}" --corpus "$corpus")
[ -z "${STRICT:-}" ] || common+=(--strict)

parts=$(mktemp -d)
trap 'rm -rf "$parts"' EXIT
part() {
    local name=$1 status
    shift
    "$warpfuzz" "$name" "${common[@]}" --report "$parts/$name" "$@"
    status=$?
    # Bad usage, or a crash, leaves nothing to merge.
    [ -f "$parts/$name/report.json" ] || exit $((status == 2 ? 2 : 3))
}
[ ! -d "$corpus" ] || part replay
part fuzz --seed "${SEED:-1}" --cases "${CASES:-200}" "$@"
"$warpfuzz" merge "$parts"/* --corpus "$corpus" --report "$report" | tail -n 1
