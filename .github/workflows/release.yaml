name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}
jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: scripts/check-version.sh "${GITHUB_REF_NAME#v}"
      - id: name
        # An image's name has no capitals.
        run: echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
  artifacts:
    needs: version
    uses: ./.github/workflows/artifacts.yaml
  image:
    needs: version
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: |
          podman build -f manifests/Containerfile -t "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH" .
          podman run --rm "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH" defib demo
          podman login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          podman push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
  publish:
    needs: [version, artifacts, image]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {pattern: files-*, path: target/package, merge-multiple: true}
      - name: Give both images one tag
        run: |
          tagged=$IMAGE:${GITHUB_REF_NAME#v}
          podman login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          podman manifest create "$tagged" "docker://$tagged-amd64" "docker://$tagged-arm64"
          podman manifest push --all "$tagged"
      - run: scripts/package-charts.sh "$IMAGE" target/package
      - name: Draft the release
        working-directory: target/package
        run: |
          url=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME
          ../../scripts/krew-manifest.sh "$url" kubectl-defib_*.tar.gz >defib.yaml
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
