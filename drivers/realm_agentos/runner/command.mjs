// One command in the virtual machine.
import { randomUUID } from "node:crypto";
import { constants } from "node:os";
import { KIND, send } from "./frames.mjs";
import { PATH, SCRATCH, requireAlive } from "./machine.mjs";

// A WebAssembly command hangs once it has been sent more than this. So input that comes at once
// goes through a file, and only input that comes later is streamed.
const STREAM_BYTES = 60_000;
const QUIET_MS = 200;
const FILE_BYTES = 32 << 20;
// The machine cannot hold a command back, so output waits here for a slow reader.
const BACKLOG_BYTES = 128 << 20;
const SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGKILL", "SIGUSR1", "SIGUSR2"];
const NOT_FOUND = /^sidecar rejected request \d+: .*command not found/;

export class Command {
  constructor(vm, socket, request) {
    Object.assign(this, { vm, socket, request, held: [], size: 0, writes: Promise.resolve() });
    if (request.stdin) this.waitForInput();
    else this.endInput();
  }

  waitForInput() {
    clearTimeout(this.timer);
    if (this.size <= STREAM_BYTES) this.timer = setTimeout(() => this.begin(), QUIET_MS);
  }

  input(data) {
    this.size += data.length;
    if (this.size > (this.started ? STREAM_BYTES : FILE_BYTES)) {
      const limit = this.started ? "60 KB of input that comes late" : "32 MB of input";
      this.refuse(`agentOS takes at most ${limit}; put it in a file in the workspace`);
    } else if (this.started) {
      this.inTurn((pid) => this.vm.process.writeStdin(pid, data));
    } else {
      this.held.push(data);
      this.waitForInput();
    }
  }

  endInput() {
    if (!this.started) this.begin();
    this.inTurn((pid) => this.vm.process.closeStdin(pid));
  }

  // The command may have ended by then, which is not an error of its input.
  inTurn(step) {
    this.writes = this.writes.then(() => this.started).then(step).catch(() => {});
  }

  begin() {
    clearTimeout(this.timer);
    const input = Buffer.concat(this.held.splice(0));
    const throughFile = input.length > STREAM_BYTES;
    this.started = this.spawn(throughFile ? input : null);
    if (!throughFile && input.length) this.inTurn((pid) => this.vm.process.writeStdin(pid, input));
    this.finish().catch(async (error) => {
      await requireAlive(this.vm);
      this.refuse(error.message, "AGENTOS_FAILED");
    });
  }

  async spawn(input) {
    let { argv, cwd, env } = this.request;
    if (input) {
      this.file = `${SCRATCH}/${randomUUID()}`;
      await this.vm.filesystem.writeFile(this.file, input);
      argv = ["sh", "-c", `"$@" <${this.file}`, "sh", ...argv];
    } else if (argv[0].includes("/") || argv[0].startsWith("python")) {
      // Only the machine's shell can run a script.
      argv = ["sh", "-c", '"$@"', "sh", ...argv];
    }
    const { pid } = await this.vm.process.spawn(argv[0], argv.slice(1), {
      cwd,
      env: { PATH, ...env },
      onStdout: (data) => this.output(KIND.STDOUT, data),
      onStderr: (data) => this.output(KIND.STDERR, data),
    });
    return pid;
  }

  output(kind, data) {
    if (this.ended) return;
    if (!this.spoke && kind === KIND.STDERR && NOT_FOUND.test(Buffer.from(data).toString())) {
      this.notFound = true;
      data = Buffer.from("realm: command not found in agentOS\n");
    }
    this.spoke = true;
    send(this.socket, kind, data);
    if (this.socket.writableLength > BACKLOG_BYTES) {
      this.refuse("the command wrote 128 MB more than was read, and agentOS cannot hold it back");
    }
  }

  async finish() {
    const { exitCode = 1 } = await this.vm.process.wait(await this.started);
    if (exitCode === 1) await requireAlive(this.vm);
    this.exit(this.notFound ? 127 : exitCode);
    if (this.file) await this.vm.filesystem.remove(this.file);
  }

  exit(status) {
    if (!this.ended) send(this.socket, KIND.EXIT, Buffer.from([status]));
    this.ended = true;
  }

  refuse(why, code = "LIMIT_EXCEEDED") {
    if (this.ended) return;
    send(this.socket, KIND.STDERR, Buffer.from(`realm: ${why} (${code})\n`));
    this.kill();
  }

  async signal(number) {
    const name = SIGNALS.find((one) => constants.signals[one] === number);
    if (name && !this.started) await this.kill(128 + number);
    else if (name && !this.ended) await this.vm.process.signal(await this.started, name);
  }

  async kill(status = 125) {
    clearTimeout(this.timer);
    const running = this.started && !this.ended;
    this.started ??= new Promise(() => {});
    this.exit(status);
    if (running) await this.started.then((pid) => this.vm.process.kill(pid)).catch(() => {});
  }
}
