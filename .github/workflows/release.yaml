name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ github.ref_name }}
      DIST_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make dist test-dist
      # The repository's variable IMAGE is the image's name, with no tag, in GitHub's own registry.
      - name: Push the image
        if: vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          TOKEN: ${{ github.token }}
        run: |
          skopeo login --username "$GITHUB_ACTOR" --password-stdin "${IMAGE%%/*}" <<< "$TOKEN"
          skopeo copy --all "oci-archive:dist/csi-zonekeeper_${VERSION}_image.tar" "docker://$IMAGE:$VERSION"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" --draft --verify-tag --generate-notes dist/*
