# Explores for an hour every night, on eight machines. Copy it to .github/workflows/ in your client's repository,
# and set the variable MCP_CHAOS_GIT to the address of the mcp-chaos repository.
name: Explore

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  explore:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v4
      # Install your client here.
      - run: cargo install --locked --git "$SOURCE" mcp-chaos
        env:
          SOURCE: ${{ vars.MCP_CHAOS_GIT }}
      # All shards take one seed, so none repeats another's runs. Each night has a new one.
      - run: >
          mcp-chaos explore --adapter "python adapter.py" --for 1h --out report
          --seed ${{ github.run_number }} --shard ${{ matrix.shard }}/${{ strategy.job-total }}
      # report/found/ holds each failure, shrunk to a scenario file.
      - uses: actions/upload-artifact@v4
        if: ${{ failure() }}
        with:
          name: explore-${{ matrix.shard }}
          path: report
