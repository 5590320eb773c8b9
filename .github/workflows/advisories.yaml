name: advisories
on:
  schedule: [{cron: "17 5 * * 1"}]
  workflow_dispatch:
permissions: {contents: read}
env: {RUST: "1.95"}
jobs:
  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup default "$RUST"
      - run: make advisories
