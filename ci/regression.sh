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
[ ! -d "$corpus" ] || "$warpfuzz" replay "${common[@]}" --report "$parts/replay"
"$warpfuzz" fuzz "${common[@]}" --report "$parts/fuzz" --seed "${SEED:-1}" --cases "${CASES:-200}" "$@"
status=$?
# Bad usage, or a crash, leaves nothing to merge.
[ -f "$parts/fuzz/report.json" ] || exit $((status == 2 ? 2 : 3))
"$warpfuzz" merge "$parts"/* --corpus "$corpus" --report "$report" | tail -n 1
