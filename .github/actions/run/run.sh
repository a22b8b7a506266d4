#!/usr/bin/env bash
# Installs mcp-chaos for the rest of the job, and runs it. action.yml describes the inputs.
set -euo pipefail

home=$(mktemp -d "$RUNNER_TEMP/mcp-chaos.XXXXXX")
if [ -n "$INPUT_ARCHIVE" ]; then
    mkdir "$home/bin"
    tar -xzf - --strip-components=1 -C "$home/bin" <"$INPUT_ARCHIVE"
else
    # From its own folder, so that the workspace's settings for exact replay apply.
    (cd "$GITHUB_ACTION_PATH/../../.." && env -u RUSTFLAGS cargo install --locked --path scenarios --root "$home")
fi
echo "$home/bin" >>"$GITHUB_PATH"

args=(run --histories failed "--out=$INPUT_OUT")
[ -z "$INPUT_CLIENT" ] || args+=("--client=$INPUT_CLIENT")
[ -z "$INPUT_ADAPTER" ] || args+=("--adapter=$INPUT_ADAPTER")
[ -z "$INPUT_BASELINE" ] || args+=("--baseline=$INPUT_BASELINE")
if [ -n "$INPUT_ARGS" ]; then
    # xargs knows quotes, and expands nothing.
    xargs printf '%s\n' <<<"$INPUT_ARGS" >"$home/args"
    while IFS= read -r arg; do args+=("$arg"); done <"$home/args"
fi
exec "$home/bin/mcp-chaos" "${args[@]}"
