# The checks that need no GPU and no CUDA toolkit. `.ci/run` lists those that it skips.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  cpu:
    runs-on: ubuntu-latest
    # The format and the lint are those of Debian 12's Clang.
    container: debian:12
    timeout-minutes: 45
    steps:
      # Without git, the checkout would have no history.
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
        with:
          # The checks read the released commit.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
        env:
          TBE_CI_BASE: ${{ github.event.pull_request.base.sha }}
