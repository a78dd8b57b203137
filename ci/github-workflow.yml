# The regression job for GitHub Actions. Copy this file to .github/workflows/.
# In a project of your own, also copy ci/regression.sh, name your manifests after it, and install
# warpfuzz from where you got it.
name: warpfuzz

on: [push, pull_request]

permissions:
  contents: read
  security-events: write

jobs:
  regression:
    name: ${{ matrix.device }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - device: emu
            runner: [ubuntu-latest]
          # Delete this entry if you have no runner with a GPU. It needs Rust and the NVIDIA driver.
          - device: cuda
            runner: [self-hosted, linux, gpu]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Install warpfuzz
        run: cargo install --locked --path .
      - name: Replay the corpus, then fuzz
        run: ci/regression.sh
        env:
          DEVICE: ${{ matrix.device }}
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('warpfuzz-report/summary.md') != '' }}
        run: cat warpfuzz-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Mark the kernels' lines
        if: ${{ !cancelled() && hashFiles('warpfuzz-report/report.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: warpfuzz-report/report.sarif
          category: warpfuzz-${{ matrix.device }}
      - name: Keep the reports and the new cases
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: warpfuzz-${{ matrix.device }}
          path: |
            warpfuzz-report
            corpus
