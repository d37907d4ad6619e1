name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    # The oldest runner, so that the binary asks for the oldest glibc.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y bubblewrap
      - run: cargo xtask release
      - run: gh release create "$GITHUB_REF_NAME" target/dist/* --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
