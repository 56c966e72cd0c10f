# Every push to main saves a baseline, and every pull request is compared with the latest save.
# Run it by hand to move the anchor, when a drift is to be accepted.
#
# Replace OWNER/heldout@COMMIT, and ./evaluate with your own harness.
name: Regression

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      anchor:
        description: Measure drift from this save on
        type: boolean

permissions:
  contents: read

concurrency:
  group: regression-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  save:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install git+https://github.com/OWNER/heldout@COMMIT

      - name: Run three times, to learn which cases are flaky
        run: for n in 1 2 3; do ./evaluate cases.jsonl > "$RUNNER_TEMP/run$n.jsonl"; done

      - name: Save
        env:
          ANCHOR: ${{ inputs.anchor && '--anchor' || '' }}
        run: |
          heldout baseline save main "$RUNNER_TEMP"/run?.jsonl --cases cases.jsonl ${ANCHOR:+"$ANCHOR"}
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git add .heldout-baselines
          git commit --message "Save the baseline"
          git pull --rebase
          git push

  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false

      - run: ./evaluate cases.jsonl > candidate.jsonl

      - name: Take the saves from main, so that a pull request cannot bring its own
        run: |
          rm -rf .heldout-baselines @main
          git checkout HEAD^1 -- .heldout-baselines

      - uses: OWNER/heldout@COMMIT
        with:
          baseline: "@main"
          candidate: candidate.jsonl
          args: --gate regression --cases cases.jsonl --out report.html

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: heldout-report
          path: report.html
          if-no-files-found: ignore
