name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates git python3
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Install the CUDA toolkit
        run: >
          micromamba create -qy -p /opt/cuda --override-channels -c conda-forge cuda-version=13.0 cuda-nvcc-impl
          cuda-cudart-static cuda-driver-dev cuda-nvtx-dev libcublas-dev libcurand-dev
      - run: PATH=$PATH:/opt/cuda/bin CUDA_HOME=/opt/cuda/targets/x86_64-linux .ci/run

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: ./run wheels
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  # The wheel on a system with glibc 2.28, and with the oldest PyTorch that it supports.
  oldest:
    needs: wheels
    runs-on: ubuntu-24.04
    container: almalinux:8
    timeout-minutes: 30
    steps:
      - run: dnf install -y python3.12 tar
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: |
          python3.12 -m venv /tmp/environment
          /tmp/environment/bin/pip install dist/*cp312*.whl 'torch==2.4.*'
          mkdir /tmp/job && cd /tmp/job
          /tmp/environment/bin/python "$GITHUB_WORKSPACE/tests/python/programs/main_job.py"
