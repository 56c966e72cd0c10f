# Judges every pull request by main's heldout.toml and saves. Every push to main saves anew.
# Run it by hand to move the anchor, when a drift is to be accepted.
#
# Replace OWNER/heldout@COMMIT, and ./evaluate with what writes the results that [check] names.
name: Check

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

jobs:
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions: { contents: read, pull-requests: write }
    concurrency: { group: "check-${{ github.ref }}", cancel-in-progress: true }
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 0, persist-credentials: false }
      - run: ./evaluate
      - uses: OWNER/heldout@COMMIT
        with: { command: check }

  save:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    permissions: { contents: write }
    concurrency: { group: save, queue: max } # Without the queue, a push cancels a waiting save.
    steps:
      - uses: actions/checkout@v7
        with: { ref: main } # With the saves of the runs that this one waited for.
      - run: pipx install "git+$GITHUB_SERVER_URL/OWNER/heldout@COMMIT"
      - run: ./evaluate
      - env:
          ANCHOR: ${{ github.event_name == 'workflow_dispatch' && '--anchor' || '' }}
        run: |
          heldout check --save ${ANCHOR:+"$ANCHOR"}
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git add .heldout-baselines
          git commit --message "Save the baselines"
          git pull --rebase --autostash
          git push
