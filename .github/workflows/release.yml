name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - {name: linux-x86_64, runner: ubuntu-22.04}
          - {name: linux-arm64, runner: ubuntu-22.04-arm}
          - {name: macos-arm64, runner: macos-14}
    runs-on: ${{ matrix.runner }}
    env:
      NAME: ferroflow-${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          args: --locked --release --out dist
          manylinux: 2_28
      - name: Try the wheel
        run: |
          pip install dist/*.whl
          ferroflow run examples/colours --input '[[255, 140, 0]]' | grep orange
      - name: Build the command
        # The wheel's container leaves `target` and `dist` to root.
        run: |
          cargo install --locked --path crates/cli --root "$NAME" --target-dir "$RUNNER_TEMP/target"
          ln -s ferroflow "$NAME/bin/tensorflow_model_server"
          cp LICENSE README.md "$NAME"
          mkdir assets
          cp dist/*.whl assets
          tar -czf "assets/$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: assets
  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ./*
        env:
          GH_TOKEN: ${{ github.token }}
