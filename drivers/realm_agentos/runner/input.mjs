// A command's input. A WebAssembly command hangs once it has been streamed more than about 64 KB,
// so input that comes at once goes through a file, and only input that comes later is streamed.
const STREAM_BYTES = 60_000;
const FILE_BYTES = 32 << 20;
const QUIET_MS = 200;

export class Input {
  parts = [];
  size = 0;
  ended = false;
  #settled = false;
  #whole = false;

  // `onOverflow` gets the limit that was passed.
  constructor(onOverflow) {
    this.onOverflow = onOverflow;
    // Resolves when the command should start.
    this.ready = new Promise((resolve) => (this.start = resolve));
    this.#wait();
  }

  get needsFile() {
    return this.size > STREAM_BYTES || this.#whole;
  }

  #wait() {
    clearTimeout(this.timer);
    if (!this.needsFile) this.timer = setTimeout(() => this.#settle(), QUIET_MS);
  }

  #settle() {
    clearTimeout(this.timer);
    this.#settled = true;
    this.start();
    this.wake?.();
  }

  add(data) {
    if (this.size + data.length > (this.#settled ? STREAM_BYTES : FILE_BYTES)) {
      this.onOverflow(this.#settled ? "60 KB of input that comes late" : "32 MB of input");
      return;
    }
    this.parts.push(data);
    this.size += data.length;
    if (this.#settled) this.wake?.();
    else this.#wait();
  }

  end() {
    this.ended = true;
    // Node's readFileSync(0) reads nothing from a stream.
    this.#whole = !this.#settled && this.size > 0;
    this.#settle();
  }

  // From the beginning each time, since a start may have to be repeated.
  async stream(vm, pid) {
    for (let next = 0; !this.needsFile && (next < this.parts.length || !this.ended); ) {
      if (next < this.parts.length) await vm.process.writeStdin(pid, this.parts[next++]);
      else await new Promise((resolve) => (this.wake = resolve));
    }
    await vm.process.closeStdin(pid);
  }
}
