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
      - run: rustup target add x86_64-pc-windows-gnu aarch64-apple-darwin
      - run: .ci/run

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      # The tests compare fixtures byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --locked --package leasehold --all-features --no-fail-fast
