// Tells which cap a command hit. agentOS says "Error: null" or "Bad address", or names a setting
// that Realm's users do not have.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const MORE_MEMORY = "raise memory_mb under [limits], then run `realm down`";
const FIXED = /resource=(\w+) used=\d+ requested=\d+ limit=(\d+)/;
// Its warning about a heap comes by another way than the command's exit, and may come later.
const WARNING_MS = 1000;
// So that a message is found when it comes in two pieces.
const OVERLAP = 200;

let heapsFilled = 0;

export function onLimitWarning({ limit, fillPercent }) {
  if (limit === "v8_heap_bytes" && fillPercent >= 100) heapsFilled += 1;
}

async function isFull(vm) {
  const probe = `/tmp/.probe-${randomUUID()}`;
  try {
    await vm.filesystem.writeFile(probe, Buffer.alloc(1 << 20));
    return false;
  } catch (error) {
    return error.message.includes("maxFilesystemBytes");
  } finally {
    await vm.filesystem.remove(probe).catch(() => {});
  }
}

// For one command.
export class Breaches {
  #heapsBefore = heapsFilled;
  #tail = "";
  #signs = {};

  // `allowed` is what `shares` gave.
  constructor(vm, allowed) {
    Object.assign(this, { vm, allowed });
  }

  // Takes each piece of the command's stderr.
  hear(piece) {
    const text = this.#tail + piece;
    this.#tail = text.slice(-OVERLAP);
    this.#signs.terminated ||= /^Error: (null|Execution terminated)$/m.test(text);
    this.#signs.wasm ||= /memory allocation of \d+ bytes failed/.test(text);
    this.#signs.files ||= text.includes("limits.resources.maxFilesystemBytes");
    this.#signs.unexplained ||= /Bad address|No space left/.test(text);
    this.#signs.processes ||= text.includes("maximum process limit reached");
    this.#signs.blocked ||= text.includes("ERR_AGENTOS_BRIDGE_CALL_TIMEOUT");
    this.#signs.fixed ||= FIXED.exec(text);
  }

  // A reason and a fix for each cap that was hit.
  async *[Symbol.asyncIterator]() {
    const { heapMb, wasmMb, filesMb, processes } = this.allowed;
    const signs = this.#signs;
    if (signs.terminated && heapsFilled === this.#heapsBefore) await sleep(WARNING_MS);
    if (signs.terminated && heapsFilled > this.#heapsBefore) {
      yield [`a Node program filled the ${heapMb} MB heap that it has in agentOS`, MORE_MEMORY];
    }
    if (signs.wasm) {
      const fix = wasmMb < heapMb ? "give it less data at once" : MORE_MEMORY;
      yield [`a program needed more than the ${wasmMb} MB that it has in agentOS`, fix];
    }
    if (signs.files || (signs.unexplained && (await isFull(this.vm)))) {
      const reason = `agentOS holds ${filesMb} MB of files outside the workspace, /tmp included`;
      yield [`${reason}, and is full`, `delete some, or ${MORE_MEMORY}`];
    }
    if (signs.processes) {
      const fix = "raise processes under [limits], then run `realm down`";
      yield [`agentOS reached its limit of ${processes} processes`, fix];
    }
    if (signs.blocked) {
      const reason = "agentOS ends a blocking call, such as execSync, after 30 s";
      yield [`${reason}, which no setting raises`, "use the asynchronous form, such as spawn"];
    }
    if (signs.fixed) {
      const [, name, limit] = signs.fixed;
      const fix = 'do the work in smaller pieces, or without runtime = "agentos"';
      yield [`agentOS caps ${name} at ${limit}, which no setting raises`, fix];
    }
  }
}
