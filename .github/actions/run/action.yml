name: mcp-chaos
description: Test an MCP client's resilience, and fail on what its baseline does not list

inputs:
  client:
    description: A built-in adapter, such as python or typescript-client
    required: false
  adapter:
    description: The command that starts your own adapter, in place of `client`
    required: false
  baseline:
    description: The file of known failures that `mcp-chaos run --write-baseline` wrote
    required: false
  args:
    description: More arguments of `mcp-chaos run`, split as a shell would split them
    required: false
  out:
    description: The folder for the reports
    default: mcp-chaos-report
  archive:
    description: A .tar.gz from `cargo xtask dist`. Without one, the action builds its own revision, which needs Rust
    required: false

outputs:
  report:
    description: The folder with report.html, report.json, junit.xml and the bug reports
    value: ${{ inputs.out }}

runs:
  using: composite
  steps:
    # The inputs go through variables, so that none is read as part of a script.
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/run.sh"
      env:
        INPUT_CLIENT: ${{ inputs.client }}
        INPUT_ADAPTER: ${{ inputs.adapter }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_ARCHIVE: ${{ inputs.archive }}
