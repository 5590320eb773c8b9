name: artifacts
on: workflow_call
permissions: {contents: read}
env: {RUST: "1.95"}
jobs:
  packages:
    strategy:
      matrix: {runner: [ubuntu-24.04, ubuntu-24.04-arm]}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup default "$RUST"
      - run: make package test-package plugin
      - uses: actions/upload-artifact@v4
        with: {name: "files-${{ matrix.runner }}", path: target/package, if-no-files-found: error}
  macos:
    strategy:
      matrix: {runner: [macos-15, macos-15-intel]}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup default "$RUST"
      - run: make plugin
      - uses: actions/upload-artifact@v4
        with: {name: "files-${{ matrix.runner }}", path: target/package, if-no-files-found: error}
