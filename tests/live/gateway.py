"""A stand-in for OpenShell's gateway, on its own gRPC stubs, that really uses Podman.

It proves what the CLI sends. It has no supervisor, so it applies no policy but the user's id.
"""

import os
import selectors
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
from google.protobuf.json_format import MessageToDict
from openshell._proto import openshell_pb2 as api
from openshell._proto import openshell_pb2_grpc as stubs

from realm.streams import write_all


class Gateway(stubs.OpenShellServicer):
    def __init__(self, podman):
        self.podman = podman
        self.sandboxes = {}
        self.creates = []
        self.execs = []
        #: More options for `podman run`, to play a gateway that is set up badly.
        self.extra = []
        #: End an exec's stream without saying how the command ended.
        self.cut_streams = False

    def _find(self, name, context):
        if name not in self.sandboxes:
            context.abort(grpc.StatusCode.NOT_FOUND, "sandbox not found")
        return self.sandboxes[name]

    def _run(self, request):
        spec = request.spec
        limits = MessageToDict(spec.template.resources)["limits"]
        uid, gid = spec.policy.process.run_as_user, spec.policy.process.run_as_group
        options = [
            *("--name", f"openshell-{request.name}", "--label", "openshell.managed=true"),
            *("--label", f"openshell.ai/sandbox-name={request.name}"),
            *("--label", "openshell.ai/isolation-role=sandbox"),
            *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *("--memory", limits["memory"].removesuffix("i"), "--tmpfs=/tmp:exec,mode=1777"),
            *("--cpus", str(int(limits["cpu"].removesuffix("m")) / 1000), f"--user={uid}:{gid}"),
        ]
        if os.geteuid():
            options += ["--userns=keep-id"]
        else:
            for kind, number in (("uid", uid), ("gid", gid)):
                options += [f"--{kind}map=0:2146000000:{number}", f"--{kind}map={number}:0:1"]
        for mount in MessageToDict(spec.template.driver_config)["podman"]["mounts"]:
            mode = "ro" if mount["read_only"] else "rw"
            options += ["--volume", f"{mount['source']}:{mount['target']}:{mode}"]
        self.podman(
            "run", "-d", "--pull=never", *options, *self.extra, spec.template.image, *spec.command
        )

    def CreateSandbox(self, request, context):
        self.creates.append(request)
        sandbox = self.sandboxes[request.name] = api.Sandbox(spec=request.spec)
        sandbox.metadata.id, sandbox.metadata.name = str(uuid.uuid4()), request.name
        sandbox.metadata.labels.update(request.labels)
        sandbox.status.phase = api.SANDBOX_PHASE_PROVISIONING
        return api.SandboxResponse(sandbox=sandbox)

    def WatchSandbox(self, request, context):
        (sandbox,) = (one for one in self.sandboxes.values() if one.metadata.id == request.id)
        try:
            self._run(next(one for one in self.creates if one.name == sandbox.metadata.name))
            sandbox.status.phase = api.SANDBOX_PHASE_READY
        except subprocess.CalledProcessError:
            sandbox.status.phase = api.SANDBOX_PHASE_ERROR
        yield api.SandboxStreamEvent(sandbox=sandbox)

    def GetSandbox(self, request, context):
        return api.SandboxResponse(sandbox=self._find(request.name, context))

    def GetSandboxConfig(self, request, context):
        from openshell._proto.sandbox_pb2 import GetSandboxConfigResponse

        return GetSandboxConfigResponse()

    def UpdateConfig(self, request, context):
        self._find(request.name, context).spec.policy.CopyFrom(request.policy)
        return api.UpdateConfigResponse(version=2, policy_hash="0" * 64)

    def GetSandboxPolicyStatus(self, request, context):
        revision = api.SandboxPolicyRevision(
            version=request.version, status=api.POLICY_STATUS_LOADED
        )
        return api.GetSandboxPolicyStatusResponse(revision=revision, active_version=request.version)

    def ListSandboxes(self, request, context):
        key, _, value = request.label_selector.partition("=")
        found = [one for one in self.sandboxes.values() if one.metadata.labels.get(key) == value]
        return api.ListSandboxesResponse(sandboxes=found)

    def DeleteSandbox(self, request, context):
        self._find(request.name, context)
        self.podman("rm", "--force", "--time=0", f"openshell-{request.name}")
        del self.sandboxes[request.name]
        return api.DeleteSandboxResponse(deleted=True)

    def ExecSandbox(self, request, context):
        self.execs.append(request)
        (name,) = (n for n, one in self.sandboxes.items() if one.metadata.id == request.sandbox_id)
        argv = [*self.podman.argv, "exec", "-i", "-w", request.workdir, f"openshell-{name}"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = subprocess.Popen([*argv, *request.command], env=self.podman.env, bufsize=0, **pipes)
        threading.Thread(target=_feed, args=(child.stdin, request.stdin), daemon=True).start()
        context.add_callback(child.kill)
        with child, selectors.DefaultSelector() as ready:
            for stream in ("stdout", "stderr"):
                ready.register(getattr(child, stream), selectors.EVENT_READ, stream)
            while ready.get_map():
                for key, _ in ready.select():
                    if data := key.fileobj.read(65536):
                        yield api.ExecSandboxEvent(**{key.data: {"data": data}})
                        if self.cut_streams:
                            child.kill()
                            return
                    else:
                        ready.unregister(key.fileobj)
            yield api.ExecSandboxEvent(exit={"exit_code": child.wait()})


def _feed(pipe, data):
    with suppress(OSError, ValueError), pipe:
        write_all(pipe.fileno(), data)


@contextmanager
def serving(podman):
    gateway, server = Gateway(podman), grpc.server(ThreadPoolExecutor(16))
    stubs.add_OpenShellServicer_to_server(gateway, server)
    gateway.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    gateway.stop = lambda: server.stop(0).wait()
    server.start()
    try:
        yield gateway
    finally:
        gateway.stop()
