# Spends a look at the sealed hold-out on one pull request, when someone asks for it.
#
# The plan, the seal and the harness come from the default branch. Only the prompt comes from
# the pull request, so no code of its author runs beside the key. The plan must share its ledger
# through a remote, or each runner would start with a full budget.
#
# Keep HELDOUT_KEY in an environment named `heldout` that only the default branch may use.
# Replace OWNER/heldout and COMMIT, and ./evaluate with your own harness, which must not print
# the cases: everyone who can read the repository can read the log.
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

jobs:
  gate:
    runs-on: ubuntu-latest
    environment: heldout
    steps:
      - uses: actions/checkout@v4

      - name: Take the candidate's prompt
        env:
          NUMBER: ${{ inputs.pull-request }}
        run: |
          git fetch --depth 1 origin "refs/pull/$NUMBER/head"
          git log -1 --format='Candidate: %H' FETCH_HEAD >> "$GITHUB_STEP_SUMMARY"
          git show FETCH_HEAD:prompt.txt > "$RUNNER_TEMP/prompt.txt"

      - name: Install heldout
        run: pipx install "git+$GITHUB_SERVER_URL/OWNER/heldout@COMMIT"

      - name: Unseal the held-out inputs, without their answers
        env:
          HELDOUT_KEY: ${{ secrets.HELDOUT_KEY }}
        run: heldout unseal --inputs-only --out "$RUNNER_TEMP/inputs.jsonl"

      - name: Run both prompts
        run: |
          ./evaluate prompt.txt "$RUNNER_TEMP/inputs.jsonl" > "$RUNNER_TEMP/baseline.jsonl"
          ./evaluate "$RUNNER_TEMP/prompt.txt" "$RUNNER_TEMP/inputs.jsonl" > "$RUNNER_TEMP/candidate.jsonl"

      - uses: OWNER/heldout@COMMIT
        with:
          command: gate
          baseline: ${{ runner.temp }}/baseline.jsonl
          candidate: ${{ runner.temp }}/candidate.jsonl
          key: ${{ secrets.HELDOUT_KEY }}
          name: sealed gate
          pull-request: ${{ inputs.pull-request }}
