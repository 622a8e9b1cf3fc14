"""The outside programs that `make test-live` installs, and a private Podman to use them with."""

import glob
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from scaffolding import eventually, put, script

TOOLS = Path(os.environ.get("REALM_LIVE_TOOLS", "/nonexistent"))
PATH = f"{TOOLS}/conda/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def require(path, code):
    """On a user's machine a missing piece is a skip. In CI it is a failure."""
    if not path or not os.path.exists(path):
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report(f"{code}: {path} is missing; run `make test-live`")
    return path


class Podman:
    def __init__(self, folder):
        self.folder = folder
        self.socket = str(folder / "podman.sock")
        policy = {"default": [{"type": "insecureAcceptAnything"}]}
        put(folder / ".config/containers/policy.json", json.dumps(policy))
        (folder / "run").mkdir(0o700)
        self.env = {
            "HOME": str(folder),
            "XDG_RUNTIME_DIR": str(folder / "run"),
            "PATH": PATH,
            "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        }
        # runc, since crun refuses hybrid cgroups.
        self.argv = ["podman", "--runtime", "runc", "--cgroup-manager", "cgroupfs"]
        places = ("root", "runroot", "tmpdir", "network-config-dir")
        self.argv += ["--network-backend=netavark", *(f"--{one}={folder}/{one}" for one in places)]
        self.service = None

    def __call__(self, *args):
        return subprocess.check_output([*self.argv, *args], env=self.env, text=True).strip()

    def start(self, *options):
        argv = [*self.argv, *options, "system", "service", "--time", "0", f"unix://{self.socket}"]
        self.service = subprocess.Popen(argv, env=self.env, start_new_session=True)
        eventually(lambda: os.path.exists(self.socket) or self.service.poll() is not None, 60)
        assert self.service.poll() is None

    @contextmanager
    def restarted(self, *options):
        self.stop()
        self.start(*options)
        try:
            yield
        finally:
            self.stop()
            self.start()

    def stop(self):
        os.killpg(self.service.pid, signal.SIGTERM)
        self.service.wait()
        eventually(lambda: not os.path.exists(self.socket))

    def kill(self):
        self.service.kill()
        self.service.wait()
        os.unlink(self.socket)

    def containers(self):
        return self("ps", "--all", "--format", "{{.Names}}").split()

    @property
    def has_limits(self):
        controllers = self("info", "--format", "{{.Host.CgroupControllers}}")
        return all(name in controllers for name in ("memory", "pids"))

    @property
    def settings(self):
        limits = str(self.has_limits).lower()
        return f'driver = "libpod"\n[drivers.libpod]\nsocket = "{self.socket}"\nlimits = {limits}\n'

    def image(self, name, programs=(), trees=(), libraries_of=()):
        """Make an image of this machine's own `programs` and their libraries, and give its pin."""
        paths = [shutil.which(program, path="/usr/bin:/bin") or program for program in programs]
        files = {*paths, *(found for one in (*paths, *libraries_of) for found in _libraries(one))}
        links = {name: f"usr/{name}" for name in ("bin", "lib", "lib64")}
        # A program stays at its path, since it may find its libraries from there.
        on_path = {f"/usr/bin/{Path(one).stem}": _place(one) for one in paths}
        links |= {link[1:]: text for link, text in on_path.items() if link != text}
        with tarfile.open(archive := self.folder / "image.tar", "w", dereference=True) as tar:
            for folder in ("usr", "usr/bin", "usr/lib", "usr/lib64", "etc", "tmp"):
                tar.add("/usr", folder, recursive=False)
            for link, text in links.items():
                entry = tarfile.TarInfo(link)
                entry.type, entry.linkname = tarfile.SYMTYPE, text
                tar.addfile(entry)
            for inside, file in {_place(one): one for one in files}.items():
                tar.add(file, inside)
            tar.dereference = False
            for tree in trees:
                tar.add(tree, filter=lambda one: None if _UNNEEDED.search(one.name) else one)
        changes = ["--change=ENV=PATH=/usr/bin", "--change=ENV=FROM_IMAGE=yes"]
        self("import", "--quiet", *changes, archive, f"localhost/{name}:1")
        return self("image", "inspect", "--format", "{{index .RepoDigests 0}}", f"{name}:1")

    def python_image(self, name, python):
        code = "import os; print(os.path.dirname(os.__file__))"
        library = subprocess.check_output([python, "-I", "-c", code], text=True).strip()
        modules = glob.glob(f"{library}/lib-dynload/_ctypes.*")
        return self.image(name, [*SHELL_TOOLS, python], [library], libraries_of=modules)


SHELL_TOOLS = "sh bash cat env grep id ls mkdir printf setsid sleep stty touch mv true wc".split()
_UNNEEDED = re.compile(r"/__pycache__$|/(test|site-packages|idlelib|config-3[^/]*)$|\.opt-\d\.pyc$")


def _place(path):
    """Its path in an image, whose /bin and /lib are symlinks."""
    return re.sub(r"^/(?=(bin|lib|lib64)/)", "/usr/", os.path.normpath(path))


def _libraries(path):
    listed = subprocess.run(["ldd", path], capture_output=True, text=True).stdout.split()
    return [word for word in listed if word.startswith("/")]


@contextmanager
def private_podman():
    require(TOOLS / "conda/bin/podman", "PODMAN_MISSING")
    # Not under pytest's folder: Podman's own sockets need a short path.
    podman = Podman(Path(tempfile.mkdtemp(prefix="realm-podman-")))
    try:
        podman.start()
        yield podman
    finally:
        podman("rm", "--all", "--force", "--time", "0")
        podman.stop()
        pauses = [int(file.read_text()) for file in podman.folder.rglob("pause.pid")]
        if os.geteuid():
            podman(
                "unshare", "sh", "-c", 'umount "$0"/root/overlay; rm -rf "$0"/root', podman.folder
            )
        else:
            subprocess.run(["umount", "--quiet", podman.folder / "root/overlay"])
        for pid in pauses:
            os.kill(pid, signal.SIGKILL)
        shutil.rmtree(podman.folder, ignore_errors=True)


def agentos_settings():
    require(TOOLS / "agentos/node_modules", "AGENTOS_MISSING")
    return f'[drivers.agentos]\npackage = "{TOOLS}/agentos"\n'


@contextmanager
def private_gateway(podman):
    real = require(TOOLS / "openshell/bin/openshell", "OPENSHELL_MISSING")
    libraries = require(TOOLS / "conda/x86_64-conda-linux-gnu/sysroot/lib64", "OPENSHELL_MISSING")
    loader = f"{libraries}/ld-linux-x86-64.so.2 --library-path {libraries}:{TOOLS}/conda/lib"
    program = script(podman.folder / "openshell", f'exec {loader} {real} "$@"')
    if (stubs := str(TOOLS / "openshell")) not in sys.path:
        sys.path.append(stubs)
    from live.gateway import serving

    with serving(podman) as gateway:
        gateway.program = program
        gateway.env = {"OPENSHELL_GATEWAY_ENDPOINT": gateway.url}
        gateway.settings = lambda image: (
            f'[drivers.openshell]\nimage = "{image}"\nprogram = "{program}"\n'
            f'podman_socket = "{podman.socket}"\n'
        )
        yield gateway
