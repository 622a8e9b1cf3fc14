// Boots the virtual machine, and tells whether it still works.
import { AgentOs, hostDirMount } from "@rivet-dev/agentos-core";

export const SCRATCH = "/tmp/.realm";
export const PATH = `${SCRATCH}:/opt/agentos/bin:/usr/local/bin:/usr/bin:/bin`;

export async function boot(workspace) {
  const vm = await AgentOs.create({
    user: { uid: process.getuid(), gid: process.getgid() },
    mounts: [hostDirMount(workspace, workspace, { readOnly: false })],
  });
  // There is no Python, yet the machine's shell would "run" it, print nothing and report success.
  const standIns = ["python", "python3"].map((name) => `${SCRATCH}/${name}`);
  await vm.filesystem.mkdir(SCRATCH);
  for (const path of standIns) {
    await vm.filesystem.writeFile(path, "#!/bin/sh\necho 'agentOS has no Python' >&2; exit 127\n");
  }
  await vm.process.wait((await vm.process.spawn("chmod", ["+x", ...standIns])).pid);
  return vm;
}

// A dead sidecar makes commands report status 1, and no new machine starts in this process.
export async function requireAlive(vm) {
  try {
    await vm.filesystem.exists("/");
  } catch {
    console.error("realm: its sidecar died");
    process.exit(1);
  }
}
