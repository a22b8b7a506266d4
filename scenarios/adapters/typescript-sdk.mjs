// The mcp-chaos adapter for the TypeScript SDK 1.x (`@modelcontextprotocol/sdk`), with its default settings.
import { existsSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";

const PACKAGE = "@modelcontextprotocol/sdk";
const [{ Client }, { StdioClientTransport }, { StreamableHTTPClientTransport }, { SSEClientTransport }, types] =
  await Promise.all([
    import("@modelcontextprotocol/sdk/client/index.js"),
    import("@modelcontextprotocol/sdk/client/stdio.js"),
    import("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    import("@modelcontextprotocol/sdk/client/sse.js"),
    import("@modelcontextprotocol/sdk/types.js"),
  ]).catch((error) => {
    console.error(`${error.message}. In this folder, run: npm install ${PACKAGE}`);
    process.exit(1);
  });

/**
 * @typedef {{ command: string, args: string[], url?: string, type?: string, headers?: Record<string, string> }} Server
 * @typedef {{ id: number, op: string, server: Server, options?: { answer_after_ms?: number }, target: number,
 *   tool: string, arguments: Record<string, unknown>, timeout_ms?: number }} Request
 */

/** @type {InstanceType<typeof Client> | undefined} */
let client;
/** @type {typeof client} The same, once its `connect` has succeeded. */
let connected;
/** @type {Map<number, AbortController>} */
const operations = new Map();

/** @param {object} line */
const say = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);
// Stdout carries the protocol alone.
globalThis.console = new console.Console(process.stderr);

/** @param {URL} inside A file of the package. @returns {string} */
function version(inside) {
  const manifest = new URL("package.json", inside);
  const found = existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version;
  return found || version(new URL("..", manifest));
}

/** @param {Server} server */
function transport(server) {
  if (server.url === undefined) return new StdioClientTransport(server);
  const Transport = server.type === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  return new Transport(new URL(server.url), { requestInit: { headers: server.headers } });
}

/**
 * The SDK leaves paging to the application, so the limit and the set are ours.
 * @param {InstanceType<typeof Client>} client
 */
async function tools(client) {
  const names = new Set();
  let page = await client.listTools();
  for (let pages = 1; ; pages++) {
    for (const tool of page.tools) names.add(tool.name);
    if (page.nextCursor === undefined || pages > 100) return [...names];
    page = await client.listTools({ cursor: page.nextCursor });
  }
}

/** @param {number} [answerAfter] How long the application takes to answer a server's question, if it does. */
function newClient(answerAfter) {
  const made = new Client({ name: "mcp-chaos", version: "1" });
  if (answerAfter === undefined) return made;
  made.registerCapabilities({ roots: {}, sampling: {}, elicitation: {} });
  made.setRequestHandler(types.ListRootsRequestSchema, () => delay(answerAfter, { roots: [] }));
  made.setRequestHandler(types.CreateMessageRequestSchema, async () => {
    await delay(answerAfter);
    return { role: "assistant", model: "none", content: { type: "text", text: "Yes." } };
  });
  made.setRequestHandler(types.ElicitRequestSchema, async () => {
    await delay(answerAfter);
    return { action: "accept", content: {} };
  });
  return made;
}

/** @param {Request} request @param {AbortSignal} signal */
async function perform(request, signal) {
  if (request.op === "cancel") return operations.get(request.target)?.abort();
  if (request.op === "close") {
    // The SDK leaves the DELETE to the application, and does not mind if it fails.
    if (client === connected && client?.transport instanceof StreamableHTTPClientTransport) {
      await client.transport.terminateSession().catch(console.error);
    }
    return client?.close();
  }
  if (request.op === "connect") {
    if (!client?.transport) client = newClient(request.options?.answer_after_ms);
    await client.connect(transport(request.server));
    connected = client;
    return;
  }
  if (!client || client !== connected) throw new Error("not connected");
  if (request.op === "tools") return tools(client);
  const call = { name: request.tool, arguments: request.arguments };
  return client.callTool(call, undefined, { timeout: request.timeout_ms, signal });
}

process.on("uncaughtException", (error) => say({ event: "crash", error: `uncaught ${error}` }));
say({
  event: "ready",
  protocol: 1,
  name: "typescript-sdk",
  package: "@modelcontextprotocol/sdk",
  version: version(new URL(import.meta.resolve(`${PACKAGE}/client/index.js`))),
  features: ["stdio", "http", "sse", "cancel", "answers", "manual-paging"],
  revisions: ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"],
  honours: ["timeout_ms"],
});
for await (const line of createInterface({ input: process.stdin })) {
  /** @type {Request} */
  const request = JSON.parse(line);
  const { id } = request;
  const operation = new AbortController();
  operations.set(id, operation);
  perform(request, operation.signal)
    .then((ok) => say({ id, ok: ok ?? null }), (error) => say({ id, error: String(error) }))
    .finally(() => operations.delete(id));
}
// A child that the client has leaked would keep Node running.
process.exit(0);
