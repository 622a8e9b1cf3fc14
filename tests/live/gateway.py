"""A stand-in for OpenShell's gateway, on its own gRPC stubs, that really uses Podman.

It has the limits, phases and checks of version 0.0.111, and applies the policy's user and paths. It
has no proxy, so the network policy is only checked and stored.
"""

import json
import os
import re
import selectors
import shlex
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from openshell._proto import openshell_pb2 as api
from openshell._proto import openshell_pb2_grpc as stubs

from realm.streams import write_all

MAX_MESSAGE = 1 << 20
MAX_ARGUMENTS, MAX_ARGUMENT = 1024, 32 << 10
#: How long output is still read after the command has exited. The real one waits up to 3 s.
DRAIN_SECONDS = 0.5
_SUPERVISOR = [sys.executable, "-IS", str(Path(__file__).with_name("supervisor.py"))]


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
        #: Fail an exec after its command has exited, as 0.1 does if it cannot deliver the output.
        self.fail_delivery = False
        #: What a new sandbox goes through after Provisioning. It stays in the last.
        self.phases = ["Starting", "Ready"]
        #: An image to use in place of the one that is asked for.
        self.image = None
        self._pids = {}
        self._refusing = False

    @contextmanager
    def refusing(self):
        """Play a gateway that is down for a while."""
        self._refusing = True
        try:
            yield
        finally:
            self._refusing = False

    def _find(self, name, context):
        if self._refusing:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the gateway is restarting")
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
            # With no CPU limit, the real one sets two cores.
            f"--cpus={int(limits.get('cpu', '2000m').removesuffix('m')) / 1000}",
            f"--user={uid}:{gid}",
        ]
        if os.geteuid():
            options += ["--userns=keep-id"]
        else:
            for kind, number in (("uid", uid), ("gid", gid)):
                options += [f"--{kind}map=0:2146000000:{number}", f"--{kind}map={number}:0:1"]
        for mount in MessageToDict(spec.template.driver_config)["podman"]["mounts"]:
            mode = "ro" if mount["read_only"] else "rw"
            options += ["--volume", f"{mount['source']}:{mount['target']}:{mode}"]
        # By id, as the real one does, so the container does not say which pin was asked for.
        image = self.podman(
            "image", "inspect", "--format={{.Id}}", self.image or spec.template.image
        )
        made = self.podman("run", "-d", "--pull=never", *options, *self.extra, image, *spec.command)
        return self.podman("inspect", "--format={{.State.Pid}}", made)

    def CreateSandbox(self, request, context):
        if len(request.name) > 19 or not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", request.name):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "invalid name")
        _check_policy(request.spec.policy, context)
        self.creates.append(request)
        sandbox = self.sandboxes[request.name] = api.Sandbox(spec=request.spec)
        sandbox.metadata.id, sandbox.metadata.name = str(uuid.uuid4()), request.name
        sandbox.metadata.labels.update(request.labels)
        sandbox.status.phase = api.SANDBOX_PHASE_PROVISIONING
        return api.SandboxResponse(sandbox=sandbox)

    def WatchSandbox(self, request, context):
        (sandbox,) = (one for one in self.sandboxes.values() if one.metadata.id == request.id)
        phases = self.phases
        try:
            *_, create = (one for one in self.creates if one.name == sandbox.metadata.name)
            self._pids[request.id] = self._run(create)
        except subprocess.CalledProcessError:
            phases = ["Error"]
        for phase in phases:
            sandbox.status.phase = api.SandboxPhase.Value(f"SANDBOX_PHASE_{phase.upper()}")
            yield api.SandboxStreamEvent(sandbox=sandbox)
        # A watch ends only when its caller hangs up.
        while context.is_active():
            time.sleep(0.02)

    def GetSandbox(self, request, context):
        return api.SandboxResponse(sandbox=self._find(request.name, context))

    def GetSandboxConfig(self, request, context):
        from openshell._proto.sandbox_pb2 import GetSandboxConfigResponse

        return GetSandboxConfigResponse()

    def UpdateConfig(self, request, context):
        _check_policy(request.policy, context)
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
        (sandbox,) = (
            one for one in self.sandboxes.values() if one.metadata.id == request.sandbox_id
        )
        if len(request.command) > MAX_ARGUMENTS:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "too many arguments")
        if any(len(word.encode()) > MAX_ARGUMENT for word in request.command):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "an argument is too long")
        # One argument, here as there, so Linux caps it at 128 KiB.
        line = f"cd {shlex.quote(request.workdir)} && {shlex.join(request.command)}"
        policy = json.dumps(MessageToDict(sandbox.spec.policy))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [*_SUPERVISOR, self._pids[request.sandbox_id], policy, line]
        child = subprocess.Popen(argv, env={}, bufsize=0, **pipes)
        threading.Thread(target=_feed, args=(child.stdin, request.stdin), daemon=True).start()
        # An exec does not end with its caller: nothing here signals it or closes its pipes.
        output = _output(child)
        try:
            for event in output:
                yield event
                if self.cut_streams:
                    return
        finally:
            threading.Thread(target=deque, args=(output, 0), daemon=True).start()
        if self.fail_delivery:
            context.abort(grpc.StatusCode.UNAVAILABLE, "output delivery failed")
        yield api.ExecSandboxEvent(exit={"exit_code": child.wait()})


def _check_policy(policy, context):
    for rule in policy.network_policies.values():
        for host in (endpoint.host for endpoint in rule.endpoints):
            if "*" in host and not re.fullmatch(r"\*\*?(\.[^*.]+){2,}", host):
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"invalid wildcard in {host}")


def _output(child):
    with child, selectors.DefaultSelector() as ready:
        for stream in ("stdout", "stderr"):
            ready.register(getattr(child, stream), selectors.EVENT_READ, stream)
        waited = 0
        while ready.get_map() and waited < DRAIN_SECONDS:
            # Only the time spent here counts, so a slow caller loses nothing.
            began, exited = time.monotonic(), child.poll() is not None
            found = ready.select(0.05)
            waited += time.monotonic() - began if exited else 0
            for key, _ in found:
                if data := key.fileobj.read(65536):
                    yield api.ExecSandboxEvent(**{key.data: {"data": data}})
                else:
                    ready.unregister(key.fileobj)


def _feed(pipe, data):
    with suppress(OSError, ValueError), pipe:
        write_all(pipe.fileno(), data)


@contextmanager
def serving(podman):
    options = [("grpc.max_receive_message_length", MAX_MESSAGE)]
    gateway, server = Gateway(podman), grpc.server(ThreadPoolExecutor(16), options=options)
    stubs.add_OpenShellServicer_to_server(gateway, server)
    gateway.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    gateway.stop = lambda: server.stop(0).wait()
    server.start()
    try:
        yield gateway
    finally:
        gateway.stop()
