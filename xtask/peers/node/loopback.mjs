// server-everything and the conformance suite listen on every interface and have no setting for it.
// Loaded with `node --import`, this keeps them on loopback.

import { Server } from "node:net";

// Giving `listen` a host would make it asynchronous, and the suite reads the port at once. This is the step after it.
const bind = Reflect.get(Server.prototype, "_listen2");

/** @this {Server} @param {string | null} address @param {number} port @param {number} family @param {unknown[]} rest */
function bindLoopback(address, port, family, ...rest) {
  return bind.call(this, address ?? "127.0.0.1", port, address ? family : 4, ...rest);
}

Reflect.set(Server.prototype, "_listen2", bindLoopback);
