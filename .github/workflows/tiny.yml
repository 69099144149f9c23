# Installs stillface as a user would, runs the tiny study and holds it to reports/tiny.
name: tiny

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tiny:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/install "$RUNNER_TEMP/run"
        env:
          STILLFACE_TORCH: torch --index-url https://download.pytorch.org/whl/cpu
      - if: failure()
        uses: actions/upload-artifact@v5
        with:
          name: tiny-run
          path: ${{ runner.temp }}/run
          if-no-files-found: ignore
