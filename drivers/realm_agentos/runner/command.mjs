// One command in the virtual machine.
import { randomUUID } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { constants } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { KIND, send } from "./frames.mjs";
import { Input } from "./input.mjs";
import { PATH, requireAlive } from "./machine.mjs";

// The machine cannot hold a command back, so output waits here for a slow reader.
const BACKLOG_BYTES = 128 << 20;
const SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGKILL", "SIGUSR1", "SIGUSR2"];
// A command that never started looks like one that printed this and exited with 1.
const REJECTED = /^sidecar rejected request \d+: (.*)/;
// A dead sidecar's whole log comes as the stderr of each running command, and would bury the cause.
const SIDECARS_LOG = "sidecar process exited";
const CONFLICT = "EXECUTION_CONFLICT";
const START_SECONDS = 30;
const RETRY_MS = 1000;

let starting = Promise.resolve();

const coded = (code, reason, fix) => `${reason} (${code})\n  fix: ${fix}`;
const exceeded = (reason, fix) => coded("LIMIT_EXCEEDED", reason, fix);

function isShell(program, cwd) {
  try {
    const file = resolve(cwd, program);
    if (program.includes("/") && statSync(file).isFile() && statSync(file).size < 1 << 20) {
      return /^#!.*\b(ba)?sh\b/.test(readFileSync(file, "latin1"));
    }
  } catch {
    // It is one of the machine's own files, or none.
  }
  return /(^|\/)(ba)?sh$/.test(program);
}

export class Command {
  input = new Input((limit) =>
    this.refuse(exceeded(`agentOS takes at most ${limit}`, "put it in a file in the workspace")),
  );

  constructor(vm, socket, request, breaches) {
    Object.assign(this, { vm, socket, request, breaches });
    if (!request.stdin) this.input.end();
    this.run().catch(async (error) => {
      await requireAlive(vm);
      await this.fail(error.message);
    });
  }

  async run() {
    await this.input.ready;
    const file = this.input.needsFile && `/tmp/.input-${randomUUID()}`;
    if (file) await this.vm.filesystem.writeFile(file, Buffer.concat(this.input.parts));
    const deadline = Date.now() + START_SECONDS * 1000;
    let status = await this.inTurn(file);
    while (this.rejection?.includes(CONFLICT) && Date.now() < deadline) {
      await sleep(RETRY_MS);
      status = await this.inTurn(file);
    }
    if (status === 1 || this.held) await requireAlive(this.vm);
    if (this.held && !this.ended) send(this.socket, KIND.STDERR, this.held);
    if (this.rejection?.includes("command not found")) {
      this.refuse("command not found in agentOS", 127);
    } else if (this.rejection) {
      await this.fail(this.rejection);
    } else {
      for await (const breach of this.breaches) this.tell(exceeded(...breach));
    }
    this.exit(status);
    if (file) await this.vm.filesystem.remove(file);
  }

  // The machine turns a command away while another is starting, and leaks descriptors each time.
  // So each waits until the one before has spoken or ended, or has had its time.
  inTurn(file) {
    const attempt = starting.then(() => this.attempt(file));
    const spoke = new Promise((resolve) => (this.onOutput = resolve));
    const over = Promise.race([attempt.catch(() => {}), spoke]);
    starting = starting.then(() => Promise.race([over, sleep(RETRY_MS)]));
    return attempt;
  }

  async attempt(file) {
    this.rejection = undefined;
    if (this.ended) return 125;
    let { argv, cwd, env } = this.request;
    // Only the shell can run a script. A child shell hangs on large streams, and Node fails on exec.
    if (file || argv[0].includes("/") || argv[0].startsWith("python")) {
      const exec = isShell(argv[0], cwd) ? "exec " : "";
      // Realm's own shell can be turned away too, when it starts the command.
      if (!exec) this.turnedAway = `failed to execute command '${argv[0]}': Bad address`;
      argv = ["sh", "-c", `${exec}"$@"${file ? ` <${file}` : ""}`, "sh", ...argv];
    }
    this.spawned = this.vm.process.spawn(argv[0], argv.slice(1), {
      cwd,
      env: { PATH, ...env },
      onStdout: (data) => this.output(KIND.STDOUT, data),
      onStderr: (data) => this.output(KIND.STDERR, data),
    });
    const { pid } = await this.spawned;
    // The command may end before it has read everything.
    this.input.stream(this.vm, pid).catch(() => {});
    return (await this.vm.process.wait(pid)).exitCode ?? 1;
  }

  output(kind, data) {
    const text = kind === KIND.STDERR ? Buffer.from(data).toString() : "";
    if (!this.held && text.startsWith(SIDECARS_LOG)) {
      this.held = data;
      return;
    }
    if (!this.spoke && text) {
      if (this.turnedAway && text.includes(this.turnedAway)) this.rejection = CONFLICT;
      this.rejection ??= REJECTED.exec(text)?.[1];
    }
    if (this.ended || this.rejection) return;
    this.spoke = true;
    if (text) this.breaches.hear(text);
    this.onOutput();
    send(this.socket, kind, data);
    if (this.socket.writableLength > BACKLOG_BYTES) {
      const fix = "read its output sooner, or send it to a file in the workspace";
      this.refuse(exceeded("the command wrote 128 MB more than was read", fix));
    }
  }

  exit(status) {
    if (!this.ended) send(this.socket, KIND.EXIT, Buffer.from([status]));
    this.ended = true;
  }

  tell(message) {
    if (!this.ended) send(this.socket, KIND.STDERR, Buffer.from(`realm: ${message}\n`));
  }

  refuse(why, status = 125) {
    this.tell(why);
    this.kill(status);
  }

  // The machine could not run the command, perhaps because of a cap.
  async fail(said) {
    this.breaches.hear(said);
    const [breach] = await Array.fromAsync(this.breaches);
    const fix = "try again; if it fails again, run `realm down` for a new machine";
    this.refuse(breach ? exceeded(...breach) : coded("AGENTOS_FAILED", said, fix));
  }

  async signal(number) {
    const name = SIGNALS.find((one) => constants.signals[one] === number);
    if (!name || this.ended) return;
    if (this.spawned && !this.rejection) await this.vm.process.signal((await this.spawned).pid, name);
    else await this.kill(128 + number);
  }

  async kill(status = 125) {
    const running = !this.ended;
    this.exit(status);
    if (running) await this.spawned?.then(({ pid }) => this.vm.process.kill(pid)).catch(() => {});
  }
}
