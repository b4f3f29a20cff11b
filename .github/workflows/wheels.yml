name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install build hatchling
      - name: Build the source archive, and cross-compile a wheel for each platform
        run: |
          python -m build --sdist
          targets=$(python -c "from hatch_build import TARGETS; print(*TARGETS)")
          for target in $targets; do
            GPUPROF_TARGET=$target python -m build --wheel
          done
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist
          if-no-files-found: error

  install:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, file: .tar.gz }
          - { os: ubuntu-24.04, file: manylinux_2_17_x86_64.whl }
          - { os: ubuntu-24.04-arm, file: manylinux_2_17_aarch64.whl }
          - { os: macos-15-intel, file: macosx_11_0_x86_64.whl }
          - { os: macos-15, file: macosx_11_0_arm64.whl }
          - { os: windows-2025, file: win_amd64.whl }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v6
        with:
          name: dist
          path: dist
      - run: python -m pip install dist/*${{ matrix.file }}
        shell: bash
      - run: python .github/check_install.py
