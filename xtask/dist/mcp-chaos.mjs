#!/usr/bin/env node
// The command of the npm package. It starts the binary from the package for this platform.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";

const PACKAGE = `mcp-chaos-harness-${process.platform}-${process.arch}`;
/** The status with which mcp-chaos reports that it could not do its work. */
const BAD_INPUT = 2;

/** @returns {string} */
function findBinary() {
  const name = process.platform === "win32" ? "mcp-chaos.exe" : "mcp-chaos";
  try {
    return createRequire(import.meta.url).resolve(`${PACKAGE}/${name}`);
  } catch {
    console.error(
      `error: the package ${PACKAGE}, which holds the binary for this platform, is not installed. ` +
        "Install it beside mcp-chaos-harness, and do not omit optional dependencies.",
    );
    return process.exit(BAD_INPUT);
  }
}

const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
// A terminal sends Ctrl-C to the binary too, and a second one would cut its report short.
process.on("SIGINT", () => process.stdin.isTTY || child.kill("SIGINT"));
for (const signal of /** @type {const} */ (["SIGTERM", "SIGHUP"])) {
  process.on(signal, () => child.kill(signal));
}
child.on("error", (error) => {
  console.error(`error: cannot start the binary of ${PACKAGE}: ${error.message}`);
  process.exit(BAD_INPUT);
});
child.on("exit", (status, signal) => process.exit(signal ? 128 + constants.signals[signal] : status));
