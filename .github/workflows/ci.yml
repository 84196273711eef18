name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      # Clippy's lints change with each release, so a new one is taken up on purpose.
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: .ci/run
