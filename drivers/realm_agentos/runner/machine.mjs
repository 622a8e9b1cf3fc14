// Boots the virtual machine, and tells whether it still works.
import { mkdtempSync, writeFileSync } from "node:fs";
import { AgentOs, hostDirMount } from "@rivet-dev/agentos-core";

const STAND_INS = "/usr/local/realm";
export const PATH = `${STAND_INS}:/opt/agentos/bin:/usr/local/bin:/usr/bin:/bin`;

export async function boot(workspace, readOnly, limits, onLimitWarning) {
  // There is no Python, yet the machine's shell would "run" it, print nothing and report success.
  const folder = mkdtempSync("/tmp/realm-agentos-");
  for (const name of ["python", "python3"]) {
    const script = "#!/bin/sh\necho 'agentOS has no Python' >&2; exit 127\n";
    writeFileSync(`${folder}/${name}`, script, { mode: 0o755 });
  }
  return AgentOs.create({
    user: { uid: process.getuid(), gid: process.getgid() },
    limits,
    onLimitWarning,
    mounts: [
      hostDirMount(workspace, workspace, { readOnly: false }),
      // Unless it is told, the machine sets a file's access time as it reads, and fails on that.
      ...readOnly.map((path) => hostDirMount(path, path, { readOnly: true })),
      hostDirMount(STAND_INS, folder, { readOnly: true }),
    ],
  });
}

// A dead sidecar makes commands report status 1, and no new machine starts in this process.
export async function requireAlive(vm) {
  try {
    await vm.filesystem.exists("/");
  } catch (error) {
    console.error(`realm: its sidecar died: ${error.name}: ${error.message.split("\n")[0]}`);
    process.exit(1);
  }
}
