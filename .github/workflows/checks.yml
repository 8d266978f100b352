name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:bookworm
      # Tests mount a small disk, and leave killed workers for an init process to reap.
      options: --init --privileged
    steps:
      - name: Install what .ci/run starts from
        run: |
          apt-get update -qq
          apt-get install -y -qq ca-certificates git make python3-venv
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
