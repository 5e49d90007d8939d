"""A tiny real conda channel and package index on loopback.

with Mirror(tmp_path / "mirror") as mirror:
    python = mirror.add_python()                       # a CondaFile whose bin/python really runs
    flax = mirror.add_wheel("flax", "0.8.2", requires=["jax"], uploaded="2024-03-14")   # a PipFile
    mirror.fail("flax-0.8.2", 503, 503, "cut")         # the next three such requests
    envbuild("build", env=mirror.env)
"""

import base64
import hashlib
import json
import os
import platform
import shutil
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from envbuild.lockfile.schema import CondaFile, PipFile
from envbuild.model.package import canonical
from tests.support.archives import conda_archive, sdist_archive, wheel_archive

PYTHON = platform.python_version()
SUBDIRS = ("linux-64", "linux-aarch64", "noarch")
SUBDIR = "linux-aarch64" if platform.machine() == "aarch64" else "linux-64"


class Mirror:
    """`dates=False` serves bare HTML pages; `login="user:password"` demands it; `tls` is a PEM file.

    With `below="/api/t/TOKEN"`, all is served under that path.
    """

    def __init__(self, root, *, dates=True, login=None, tls=None, below=""):
        self.root = Path(root)
        self.dates, self.login, self.below = dates, login, below
        self.etags = True  # on conda's index, as most servers send
        self.requests = []  # every path asked for
        self.stalled = threading.Event()  # set once a "stall" fault has begun
        self._closing = threading.Event()
        self._faults = []
        self._files = {}  # address path -> bytes
        self._pages = {}  # (index, project) -> entries
        self._records = {subdir: {} for subdir in SUBDIRS}
        (self.root / "home").mkdir(parents=True, exist_ok=True)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mirror = self
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        user = quote(login, safe=":") + "@" if login else ""
        self.url = f"{'https' if tls else 'http'}://{user}{self.host}{below}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self):
        """Variables that send envbuild here and nowhere else, with caches of its own."""
        return {
            "ENVBUILD_PYPI": f"{self.url}/pypi",
            "ENVBUILD_CONDA_FORGE": f"{self.url}/conda-forge",
            "ENVBUILD_PYTORCH": f"{self.url}/pytorch",
            "ENVBUILD_JAX_RELEASES": f"{self.url}/jax-releases",
            "ENVBUILD_CACHE": str(self.root / "cache"),
            "UV_CACHE_DIR": str(self.root / "uv-cache"),
            "HOME": str(self.root / "home"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": "",
            "PIP_EXTRA_INDEX_URL": "",
            "no_proxy": "127.0.0.1",
        }

    def add_conda(self, name, version, *, build="0", depends=(), constrains=(), files=None, subdir=SUBDIR):
        """`files` maps paths to text or bytes; those under bin/ are executable."""
        index = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
        index |= {"depends": list(depends), "constrains": list(constrains), "timestamp": 1700000000000}
        if subdir == "noarch":
            index["noarch"] = "python"
        data = conda_archive(index, files or {f"share/{name}.txt": version})
        filename = f"{name}-{version}-{build}.tar.bz2"
        sums = {"sha256": _sha256(data), "md5": hashlib.md5(data).hexdigest(), "size": len(data)}
        self._files[f"/conda-forge/{subdir}/{filename}"] = data
        self._records[subdir][filename] = index | sums
        extra = {"depends": tuple(depends), "constrains": tuple(constrains), "noarch": index.get("noarch")}
        return CondaFile(name, version, build, 0, "conda-forge", subdir, filename, **sums, **extra)

    def add_python(self, version=PYTHON, *, build="0_cpython", subdir=SUBDIR):
        """Whatever version it claims, it is this interpreter, as a virtual environment of its prefix."""
        real, short = Path(os.path.realpath(sys.executable)), ".".join(version.split(".")[:2])
        files = {
            "bin/python": real.read_bytes() if version == PYTHON else "",
            "pyvenv.cfg": f"home = {real.parent}\ninclude-system-site-packages = false\n",
            f"lib/python{short}/site-packages/README.txt": "",
        }
        return self.add_conda("python", version, build=build, files=files, subdir=subdir)

    def add_wheel(self, name, version, *, requires=(), files=None, tag="py3-none-any", python="", **listing):
        """`listing`: index="pytorch/cu118" or "jax-releases", uploaded="2024-01-31", yanked=True."""
        filename, data = wheel_archive(name, version, requires, files, tag, python)
        return self._publish(name, version, filename, data, python, **listing)

    def add_sdist(self, name, version, *, requires=(), files=None, **listing):
        """A source archive that builds with no other package."""
        filename, data = sdist_archive(name, version, requires, files)
        return self._publish(name, version, filename, data, "", **listing)

    def _publish(
        self, name, version, filename, data, python, index="pypi", uploaded="2020-01-01", yanked=False
    ):
        path = f"/files/{index}/{filename}"
        self._files[path] = data
        entry = {"filename": filename, "url": quote(self.below + path), "hashes": {"sha256": _sha256(data)}}
        entry |= {"size": len(data), "upload-time": f"{uploaded}T12:00:00Z", "yanked": yanked}
        self._pages.setdefault((index, canonical(name)), []).append(
            entry | {"requires-python": python or None}
        )
        return PipFile(canonical(name), version, index, filename, _sha256(data), len(data))

    def has(self, name, version):
        stems = (f"{name}-{version}-", f"{name.replace('-', '_')}-{version}-")
        return any(path.rpartition("/")[2].startswith(stems) for path in self._files)

    def remove(self, file):
        """Make a hole: the CondaFile or PipFile is neither listed nor served."""
        self._files = {path: data for path, data in self._files.items() if not path.endswith(file.filename)}
        for records in self._records.values():
            records.pop(file.filename, None)
        for entries in self._pages.values():
            entries[:] = [entry for entry in entries if entry["filename"] != file.filename]

    def fail(self, part, *faults):
        """Spoil the next requests whose path holds `part`: a status code, "cut", "corrupt" or "stall"."""
        self._faults += [(part, fault) for fault in faults]

    def heal(self):
        self._faults.clear()

    def forget_caches(self):
        for name in ("cache", "uv-cache"):
            shutil.rmtree(self.root / name, ignore_errors=True)

    def _next_fault(self, path):
        for entry in list(self._faults):
            if entry[0] in path:
                self._faults.remove(entry)
                return entry[1]
        return None

    def _content(self, path):
        """The bytes and their type, or None."""
        parts = path.strip("/").split("/")
        if path in self._files:
            return self._files[path], "application/octet-stream"
        if parts[0] == "conda-forge" and parts[-1] == "repodata.json" and parts[1] in SUBDIRS:
            data = {"info": {"subdir": parts[1]}, "packages": self._records[parts[1]], "packages.conda": {}}
            return json.dumps(data).encode(), "application/json"
        if parts == ["jax-releases"]:  # like the real page: one list, with no hashes, sizes or dates
            entries = [entry for key, page in self._pages.items() if key[0] == parts[0] for entry in page]
            return "".join(
                f'<a href="{one["url"]}">{one["filename"]}</a>' for one in entries
            ).encode(), "text/html"
        entries = self._pages.get(("/".join(parts[:-1]), parts[-1]))
        if not entries:
            return None
        if self.dates and parts[0] == "pypi":
            data = {"meta": {"api-version": "1.1"}, "name": parts[-1], "files": entries}
            return json.dumps(data).encode(), "application/vnd.pypi.simple.v1+json"
        return "\n".join(map(_link, entries)).encode(), "text/html"


def _link(entry):
    yanked = ' data-yanked=""' if entry["yanked"] else ""
    return f'<a href="{entry["url"]}#sha256={entry["hashes"]["sha256"]}"{yanked}>{entry["filename"]}</a>'


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # a client that hangs up is no news
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """It also answers as a proxy would, since it reads only the path of what is asked for."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        mirror = self.server.mirror
        path = unquote(urlsplit(self.path).path)
        mirror.requests.append(path)
        login = mirror.login and f"Basic {base64.b64encode(mirror.login.encode()).decode()}"
        if (login and self.headers["Authorization"] != login) or not path.startswith(mirror.below):
            return self._send(401, b"", {"WWW-Authenticate": "Basic"})
        path = path.removeprefix(mirror.below)
        fault, content = mirror._next_fault(path), mirror._content(path)
        if isinstance(fault, int) or content is None:
            return self._send(fault if isinstance(fault, int) else 404, b"", {"Retry-After": "0"})
        data, kind = content
        if fault == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        status, headers = 200, {"Content-Type": kind, "Accept-Ranges": "bytes"}
        if mirror.etags and path.endswith("/repodata.json"):
            headers["ETag"] = f'"{_sha256(data)}"'
        if wanted := self.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, len(data) - int(last))
            end = min(int(last) + 1, len(data)) if first and last else len(data)
            if start >= len(data):
                return self._send(416, b"", {})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            status, data = 206, data[start:end]
        return self._send(status, data, headers, fault)

    do_HEAD = do_GET

    def _send(self, status, data, headers, fault=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        partial = fault in ("cut", "stall")
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if partial else data)
        if fault == "stall":
            self.server.mirror.stalled.set()
            self.server.mirror._closing.wait(60)
        self.close_connection = self.close_connection or partial

    def log_message(self, *_):
        pass
