// The mcp-chaos adapter for the TypeScript SDK 1.x (`@modelcontextprotocol/sdk`).
// Its settings are the defaults, unless the environment has MCP_CHAOS_SETTINGS=resilient.
import { existsSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";

const PACKAGE = "@modelcontextprotocol/sdk";
const [
  { Client },
  { UnauthorizedError },
  { StdioClientTransport },
  { StreamableHTTPClientTransport },
  { SSEClientTransport },
  types,
] = await Promise.all([
  import("@modelcontextprotocol/sdk/client/index.js"),
  import("@modelcontextprotocol/sdk/client/auth.js"),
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
 * @typedef {{ client_id: string, access_token?: string, refresh_token?: string }} Tokens
 * @typedef {{ id: number, op: string, server: Server, options?: { answer_after_ms?: number }, oauth?: Tokens,
 *   target: number, tool: string, arguments: Record<string, unknown>, timeout_ms?: number }} Request
 * @typedef {import("@modelcontextprotocol/sdk/client/auth.js").OAuthClientProvider} OAuthClientProvider
 */

const RESILIENT = {
  // Only `maxRetries` differs from its default, which is 2, but the SDK takes all four or none.
  reconnectionOptions: {
    maxRetries: 10,
    initialReconnectionDelay: 1000,
    maxReconnectionDelay: 30_000,
    reconnectionDelayGrowFactor: 1.5,
  },
  resetTimeoutOnProgress: true,
  maxTotalTimeout: 600_000,
};
const settings = process.env.MCP_CHAOS_SETTINGS === "resilient" ? RESILIENT : undefined;

/** @type {InstanceType<typeof Client> | undefined} */
let client;
/** @type {typeof client} The same, once its `connect` has succeeded. */
let connected;
/** @type {ReturnType<typeof transport> | undefined} The latest transport. The client lets go of one that fails. */
let opening;
/** @type {Provider | undefined} */
let provider;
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

/**
 * The application's side of OAuth: a store in memory, and a user who approves every login.
 * @implements {OAuthClientProvider}
 */
class Provider {
  // Nothing listens here: `logIn` reads the redirect and does not follow it.
  redirectUrl = "http://127.0.0.1/callback";
  clientMetadata = {
    client_name: "mcp-chaos",
    redirect_uris: [this.redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  };
  /** @type {Record<string, any>} What the SDK has saved, under the names that `invalidateCredentials` is given. */
  saved = {};
  /** @type {Promise<void> | undefined} The latest login. */
  login;
  /** Ends the visits of the browser, whose sockets would otherwise be judged as the client's. */
  browser = new AbortController();

  /** @param {string} url The MCP server's. The authorization server is at the same origin. */
  constructor(url) {
    this.issuer = new URL(url).origin;
  }

  /** Plays an earlier login, or another process. The SDK has no use for a token's lifetime. @param {Tokens} given */
  store({ client_id, access_token, refresh_token }) {
    if (access_token === undefined) return;
    this.saved.client = { client_id, issuer: this.issuer };
    this.saved.tokens = { access_token, refresh_token, token_type: "Bearer", issuer: this.issuer };
  }

  clientInformation = () => this.saved.client;
  saveClientInformation = (/** @type {object} */ information) => void (this.saved.client = information);
  tokens = () => this.saved.tokens;
  saveTokens = (/** @type {object} */ tokens) => void (this.saved.tokens = tokens);
  codeVerifier = () => this.saved.verifier;
  saveCodeVerifier = (/** @type {string} */ verifier) => void (this.saved.verifier = verifier);

  /** @param {string} what */
  invalidateCredentials(what) {
    if (what === "all") this.saved = {};
    else delete this.saved[what];
  }

  /** The SDK does not wait for the user: it fails the operation that needed the login. @param {URL} url */
  redirectToAuthorization(url) {
    say({ event: "login" });
    this.login = this.logIn(url, opening);
    this.login.catch(console.error);
  }

  /** Plays the browser and the page that it returns to. @param {URL} url @param {typeof opening} asker */
  async logIn(url, asker) {
    const page = await fetch(url, { redirect: "manual", signal: this.browser.signal });
    await page.body?.cancel();
    const location = page.headers.get("location");
    if (!location) throw new Error(`the login page answered ${page.status}`);
    const answer = new URL(location).searchParams;
    if (asker && "finishAuth" in asker) await asker.finishAuth(answer.get("code") ?? "");
  }
}

/** @param {Server} server */
function transport(server) {
  if (server.url === undefined) return new StdioClientTransport(server);
  const Transport = server.type === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  return new Transport(new URL(server.url), {
    requestInit: { headers: server.headers },
    authProvider: provider,
    reconnectionOptions: settings?.reconnectionOptions,
  });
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

/** @param {Request} request */
async function open({ server, options }) {
  if (!client?.transport) client = newClient(options?.answer_after_ms);
  opening = transport(server);
  await client.connect(opening);
  connected = client;
}

/** @param {Request} request */
async function connect(request) {
  const own = request.oauth && new Provider(request.server.url ?? "");
  if (request.oauth) own?.store(request.oauth);
  provider = own;
  try {
    await open(request);
  } catch (error) {
    if (!(error instanceof UnauthorizedError && own?.login)) throw error;
    // The SDK's documentation has the application finish the login, and then connect with a new transport.
    await client?.close();
    await own.login;
    own.browser.signal.throwIfAborted();
    await open(request);
  }
}

/** A call that has a timeout of its own keeps to it. @param {number} [timeout] */
function deadline(timeout) {
  if (timeout !== undefined || !settings) return { timeout };
  const { resetTimeoutOnProgress, maxTotalTimeout } = settings;
  // The SDK asks for progress only if it has a listener.
  return { resetTimeoutOnProgress, maxTotalTimeout, onprogress() {} };
}

/** @param {Request} request @param {AbortSignal} signal */
async function perform(request, signal) {
  if (request.op === "cancel") return operations.get(request.target)?.abort();
  if (request.op === "connect") return connect(request);
  if (request.op === "store-tokens") return request.oauth && provider?.store(request.oauth);
  if (request.op === "close") {
    provider?.browser.abort();
    // The SDK leaves the DELETE to the application, and does not mind if it fails.
    if (client === connected && client?.transport instanceof StreamableHTTPClientTransport) {
      await client.transport.terminateSession().catch(console.error);
    }
    return client?.close();
  }
  if (!client || client !== connected) throw new Error("not connected");
  if (request.op === "tools") return tools(client);
  const call = { name: request.tool, arguments: request.arguments };
  return client.callTool(call, undefined, { ...deadline(request.timeout_ms), signal });
}

process.on("uncaughtException", (error) => say({ event: "crash", error: `uncaught ${error}` }));
say({
  event: "ready",
  protocol: 1,
  name: settings ? "typescript-sdk-resilient" : "typescript-sdk",
  settings,
  package: "@modelcontextprotocol/sdk",
  version: version(new URL(import.meta.resolve(`${PACKAGE}/client/index.js`))),
  features: ["stdio", "http", "sse", "cancel", "answers", "oauth", "shared-store", "manual-paging"]
    .concat(settings ? ["progress"] : []),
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
