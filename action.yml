name: heldout
description: Tell whether a change to an AI system helped, on held-out cases.
branding:
  icon: lock
  color: blue

inputs:
  command:
    description: check, compare or gate. On a pull request, check takes its policy and saves from the base.
    default: compare
  baseline:
    description: For compare and gate, the results of the system as it was, or @NAME for a save.
    default: ""
  candidate:
    description: For compare and gate, the results of the changed system.
    default: ""
  args:
    description: More flags for the command. Quotes group words; nothing is expanded.
    default: ""
  key:
    description: The secret key of the vault, for gate.
    default: ""
  sign-key:
    description: A private SSH Ed25519 key, from a secret, to sign the report with.
    default: ""
  working-directory:
    description: The folder to run in.
    default: .
  comment:
    description: Whether to keep a comment on the pull request, true or false.
    default: "true"
  name:
    description: Each name has one comment. Give each check on a pull request its own.
    default: heldout
  pull-request:
    description: The number of the pull request, when the event does not name one.
    default: ""
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail, insufficient, not_passed, refused or error.
    value: ${{ steps.run.outputs.verdict }}
  exit-code:
    description: 0 pass, 1 fail or not passed, 2 refused, 3 insufficient, 70 error.
    value: ${{ steps.run.outputs.exit-code }}
  report:
    description: The path of the JSON report. Empty when there is no verdict.
    value: ${{ steps.run.outputs.report }}
  receipt:
    description: The path of the report's receipt. Empty when nothing was signed.
    value: ${{ steps.run.outputs.receipt }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false

    # The job keeps its own Python, so setup-python has not said where ours has its shared
    # library. Each of our steps does that for itself.
    # -P keeps the checked-out repository off Python's import path.
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        library="$(dirname "$(dirname "$PYTHON")")/lib"
        export LD_LIBRARY_PATH="$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        venv="$RUNNER_TEMP/heldout-venv"
        "$PYTHON" -P -m venv "$venv"
        python="$venv/bin/python"
        if [ "$RUNNER_OS" = Windows ]; then python="$venv/Scripts/python.exe"; fi
        "$python" -P -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        printf 'python=%s\nlibrary=%s\n' "$python" "$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"

    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.library }}
        HELDOUT_KEY: ${{ inputs.key || env.HELDOUT_KEY }}
        HELDOUT_ACTION_COMMAND: ${{ inputs.command }}
        HELDOUT_ACTION_BASELINE: ${{ inputs.baseline }}
        HELDOUT_ACTION_CANDIDATE: ${{ inputs.candidate }}
        HELDOUT_ACTION_ARGS: ${{ inputs.args }}
        HELDOUT_ACTION_COMMENT: ${{ inputs.comment }}
        HELDOUT_ACTION_NAME: ${{ inputs.name }}
        HELDOUT_ACTION_PULL_REQUEST: ${{ inputs.pull-request }}
        HELDOUT_ACTION_SIGN_KEY: ${{ inputs.sign-key }}
        HELDOUT_ACTION_TOKEN: ${{ inputs.token }}
      run: '"$PYTHON" -P -m heldout.cli.action'
