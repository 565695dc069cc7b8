# Opt in by setting the repository variable GPU_TARGETS, as in ["cuda", "xpu"], and giving a self-hosted
# runner each target's name as a label. Pull requests never reach these machines.
name: Hardware
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  gpu:
    if: vars.GPU_TARGETS != ''
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.GPU_TARGETS || '["cuda"]') }}
    runs-on: [self-hosted, "${{ matrix.target }}"]
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/nox -s "test-$TARGET"
      - run: cat reports/*/report.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.target }}
          path: reports
