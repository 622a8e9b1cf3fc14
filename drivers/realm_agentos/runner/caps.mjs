// Sets agentOS's own caps from Realm's limits. Its defaults are for snippets, and too low for a build.
const MB = 2 ** 20;
// What the runner, the sidecar and their caches take of the sandbox's memory.
const OWN_MB = 640;
// For a cap that cannot be switched off. As a timer, it is the longest that Node takes.
const UNLIMITED = 2 ** 31 - 1;
const DESCRIPTORS = 4096;

// The caps on memory stay below the sandbox's limit. At a cap one program fails, whereas Linux
// would kill the sidecar, and every command with it.
export function shares({ memory_mb, processes }) {
  const free = memory_mb - OWN_MB;
  const heapMb = Math.floor((free * 3) / 4);
  // The machine keeps each of its own files twice: in the sidecar, and in the sandbox's /tmp.
  return { heapMb, wasmMb: Math.min(heapMb, 2048), filesMb: Math.floor(free / 3), processes };
}

export function caps({ heapMb, wasmMb, filesMb, processes }) {
  return {
    resources: {
      maxProcesses: processes,
      maxOpenFds: DESCRIPTORS,
      maxPipes: DESCRIPTORS,
      maxSockets: DESCRIPTORS,
      maxConnections: DESCRIPTORS,
      maxFilesystemBytes: filesMb * MB,
      maxInodeCount: UNLIMITED,
      maxReaddirEntries: UNLIMITED,
      maxPreadBytes: heapMb * MB,
      maxFdWriteBytes: heapMb * MB,
      maxWasmMemoryBytes: wasmMb * MB,
      maxBlockingReadMs: UNLIMITED,
    },
    // Only a command's own --timeout ends it for taking long.
    jsRuntime: { v8HeapLimitMb: heapMb, cpuTimeLimitMs: 0, syncRpcWaitTimeoutMs: UNLIMITED },
    wasm: { runnerCpuTimeLimitMs: 0 },
  };
}
