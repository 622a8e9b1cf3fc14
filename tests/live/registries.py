"""One small package, `pad`, laid out as each kind of registry serves it."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from scaffolding import put


def _tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return path.read_bytes()


def _zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def _npm(top, url):
    for name in ("@corp/pad", "pad", "other"):
        about = {"name": name, "version": "1.0.0"}
        files = {"package.json": json.dumps(about), "index.js": "console.log('padded')"}
        file = f"tarballs/{name}-1.0.0.tgz"
        data = _tar(top / file, {f"package/{one}": text for one, text in files.items()})
        digest = base64.b64encode(hashlib.sha512(data).digest()).decode()
        about["dist"] = {"tarball": f"{url}/{file}", "integrity": f"sha512-{digest}"}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about}}
        put(top / name, json.dumps(listing | {"time": {"1.0.0": "2020-01-01T00:00:00.000Z"}}))


def _pypi(top, _):
    info = "pad-1.0.dist-info"
    files = {
        "pad.py": "print('padded')",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: pad\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    _zip(top / "pad/pad-1.0-py3-none-any.whl", files)


def _go(top, _):
    folder, module = top / "example.com/pad/@v", "module example.com/pad\n"
    put(folder / "list", "v1.0.0\n")
    put(folder / "v1.0.0.info", '{"Version": "v1.0.0"}')
    put(folder / "v1.0.0.mod", module)
    files = {"go.mod": module, "pad.go": 'package pad\nconst Word = "padded"\n'}
    _zip(folder / "v1.0.0.zip", {f"example.com/pad@v1.0.0/{one}": files[one] for one in files})


def _cargo(top, url):
    files = {
        "pad-1.0.0/Cargo.toml": '[package]\nname = "pad"\nversion = "1.0.0"\n',
        "pad-1.0.0/src/lib.rs": 'pub const WORD: &str = "padded";',
    }
    digest = hashlib.sha256(_tar(top / "pad/1.0.0/download", files)).hexdigest()
    put(top / "config.json", json.dumps({"dl": url}))
    about = {"name": "pad", "vers": "1.0.0", "deps": [], "cksum": digest, "features": {}}
    put(top / "3/p/pad", json.dumps(about))


def _maven(top, _):
    put(
        top / "corp/pad/1/pad-1.pom",
        "<project><modelVersion>4.0.0</modelVersion><groupId>corp</groupId><artifactId>pad"
        "</artifactId><version>1</version><packaging>pom</packaging></project>",
    )


def fill(folder, url):
    for make in (_npm, _pypi, _go, _cargo, _maven):
        name = make.__name__[1:]
        make(folder / name, f"{url}/{name}")
