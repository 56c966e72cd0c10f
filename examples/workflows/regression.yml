# On every pull request: did anything visibly break?
#
# Both prompts run on the pull request's own cases, so adding or editing a case does not break
# the check. Replace OWNER/heldout@COMMIT, and ./evaluate with your own harness.
name: Regression

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: regression-${{ github.ref }}
  cancel-in-progress: true

jobs:
  regression:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false

      - name: Run both prompts
        run: |
          ./evaluate base/prompt.txt cases.jsonl > baseline.jsonl
          ./evaluate prompt.txt cases.jsonl > candidate.jsonl

      - uses: OWNER/heldout@COMMIT
        with:
          baseline: baseline.jsonl
          candidate: candidate.jsonl
          args: --gate regression --cases cases.jsonl --out report.html

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: heldout-report
          path: report.html
          if-no-files-found: ignore
