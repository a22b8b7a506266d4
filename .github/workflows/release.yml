# Builds the packages for each platform. A tag also gets a draft release with them; nothing goes to a registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # A Linux binary needs the glibc that it was built with, so these are the oldest runners.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo xtask dist
      - id: built
        run: echo "archive=$(ls target/dist/*.tar.gz)" >>"$GITHUB_OUTPUT"
      - name: Run the corpus through the action
        uses: ./.github/actions/run
        with:
          archive: ${{ steps.built.outputs.archive }}
      - name: Run a live client
        if: runner.os != 'Windows'
        run: mcp-chaos run healthy-control child-exit-mid-call --adapter 'mcp-chaos adapter'
      - name: Keep one copy of the npm package that all platforms share
        if: matrix.os != 'ubuntu-22.04'
        run: rm target/dist/mcp-chaos-harness-[0-9]*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: target/dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" dist/*
        env:
          GH_TOKEN: ${{ github.token }}
