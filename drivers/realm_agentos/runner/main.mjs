// Holds one agentOS virtual machine, and serves Realm's daemon on a Unix socket.
// Each connection is one ping or one command; hanging up kills the command.
import { rmSync } from "node:fs";
import { createServer } from "node:net";
import { Breaches, onLimitWarning } from "./breaches.mjs";
import { caps, shares } from "./caps.mjs";
import { Command } from "./command.mjs";
import { KIND, onFrames, send } from "./frames.mjs";
import { boot, requireAlive } from "./machine.mjs";

const [socketPath, workspace, limits, ...readOnly] = process.argv.slice(2);
const allowed = shares(JSON.parse(limits));
const vm = await boot(workspace, readOnly, caps(allowed), onLimitWarning);

const server = createServer({ allowHalfOpen: true }, (socket) => {
  let command;
  const hangUp = async () => {
    await command?.kill();
    socket.destroy();
  };
  socket.on("end", hangUp).on("error", hangUp);
  onFrames(socket, async (kind, payload) => {
    if (kind === KIND.PING) {
      await requireAlive(vm);
      send(socket, KIND.PING);
    } else if (kind === KIND.START) {
      command = new Command(vm, socket, JSON.parse(payload), new Breaches(vm, allowed));
    } else if (kind === KIND.STDIN) {
      command?.input.add(payload);
    } else if (kind === KIND.STDIN_END) {
      command?.input.end();
    } else if (kind === KIND.SIGNAL) {
      await command?.signal(payload[0]);
    }
  });
});

rmSync(socketPath, { force: true, recursive: true });
server.listen(socketPath, () => console.log("realm: ready"));
