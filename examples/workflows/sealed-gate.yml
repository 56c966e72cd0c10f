# Spends a look at the sealed hold-out on one pull request, when someone asks for it.
#
# The plan, the seal and the harness come from the default branch. Only the prompt comes from
# the pull request, so no code of its author runs beside the key. The plan must share its ledger
# through a remote, or each runner would start with a full budget.
#
# Keep HELDOUT_KEY in an environment named `heldout` that only the default branch may use.
# Replace OWNER/heldout and COMMIT, and name your own harness in the plan. Nothing that it prints
# reaches the log, and its results are removed.
#
#   [run]
#   baseline = "./evaluate prompt.txt {cases} {out}/results.jsonl"
#   candidate = "./evaluate candidate.txt {cases} {out}/results.jsonl"
name: Sealed gate

on:
  workflow_dispatch:
    inputs:
      pull-request:
        description: The number of the pull request to judge
        type: number
        required: true

permissions:
  contents: write # To push the look to the ledger's branch.
  pull-requests: write

concurrency: heldout-gate # A run that overlaps another would cost it a look.

jobs:
  gate:
    runs-on: ubuntu-latest
    environment: heldout
    steps:
      # The ledger is pushed with the token that this leaves in the checkout. The harness can read
      # it too, so it must never run the candidate's text as code.
      - uses: actions/checkout@v7

      - name: Take the candidate's prompt
        env:
          NUMBER: ${{ inputs.pull-request }}
        run: |
          git fetch --depth 1 origin "refs/pull/$NUMBER/head"
          git rev-parse FETCH_HEAD > "$RUNNER_TEMP/commit"
          git show FETCH_HEAD:prompt.txt > candidate.txt

      - name: Install heldout
        run: pipx install "git+$GITHUB_SERVER_URL/OWNER/heldout@COMMIT"

      - name: Run both prompts, and spend the look
        env:
          HELDOUT_KEY: ${{ secrets.HELDOUT_KEY }}
        # With exec, a cancelled job's signal reaches heldout, which removes the held-out cases.
        run: exec heldout gate --run --out "$RUNNER_TEMP/gate.md"

      - name: Post the verdict
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ inputs.pull-request }}
        run: |
          if [ -f "$RUNNER_TEMP/gate.md" ]; then
            printf '\nFor commit %s, and for no later one.\n' "$(cat "$RUNNER_TEMP/commit")" >> "$RUNNER_TEMP/gate.md"
            cat "$RUNNER_TEMP/gate.md" >> "$GITHUB_STEP_SUMMARY"
            gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/gate.md"
          fi
