name: test
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
concurrency: {group: "test-${{ github.ref }}", cancel-in-progress: true}
env: {RUST: "1.95"}
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup default "$RUST"
      - run: make test
  artifacts:
    uses: ./.github/workflows/artifacts.yaml
