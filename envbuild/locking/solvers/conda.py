"""Solving the conda half with py-rattler, for the node rather than this machine.

conda describes a machine by *virtual packages*, such as `__glibc` and `__cuda`. They are made here from the
node, because a login node often has no driver and may have another glibc.
"""

import asyncio
import contextlib
import datetime
import re
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import rattler
from rattler import exceptions
from rattler.networking.fetch_repo_data import CacheAction
from rattler.networking.middleware import AddHeadersMiddleware, RetryMiddleware
from rattler.package import BuildString

from envbuild.errors import InputError, UnfinishedError
from envbuild.lockfile.schema import CondaFile
from envbuild.locking.outcome import NoSolution, SolveFailure
from envbuild.locking.solvers.fetch_errors import fetch_error
from envbuild.locking.solvers.kept_index import has_recent_index
from envbuild.model.package import canonical
from envbuild.network.channel import CONDA_FORGE
from envbuild.network.logins import authorization
from envbuild.network.mirrors import RETRIES, Mirrors, without_login
from envbuild.system.limits import CAPPED, request_limit

T = TypeVar("T")

_TIMEOUT = datetime.timedelta(minutes=5)
# The mirrors' timeout is for silence. rattler's is for a whole request, so it gets this many times more.
_WHOLE_DOWNLOAD = 5
_OLDEST_KERNEL = "3.10"  # that of the oldest system with glibc 2.17
_FETCH_ERRORS = (exceptions.GatewayError, exceptions.FetchRepoDataError)

# rattler explains a conflict as a tree. Each branch starts with a package, which may have a label: "(A)".
_BRANCH = re.compile(r"─ (?:\(\w+\) )?(?:the constraint )?([\w.-]+)")


class CondaSolver:
    """Solves against conda-forge, and keeps the channel's records between solves.

    `cuda` is the newest that the driver supports, as nvidia-smi prints it, or "0" with no driver. Make and
    use the solver inside `mirrors.in_process`, which gives rattler the site's proxy and certificates.
    """

    def __init__(self, mirrors: Mirrors, cache: Path, *, arch: str, glibc: str, cuda: str) -> None:
        self._mirrors, self._cache = mirrors, cache
        # The credentials travel in a header, so that they reach neither the cache nor a message.
        self._url = without_login(mirrors.channel_url())
        self._subdirs = [
            rattler.Subdir("linux-64" if arch == "x86_64" else "linux-aarch64"),
            rattler.Subdir("noarch"),
        ]
        virtual = {"__unix": "0", "__linux": _OLDEST_KERNEL, "__glibc": glibc}
        if cuda != "0":  # most GPU builds ask for a `__cuda` of any version, and would win over the CPU's
            virtual["__cuda"] = cuda
        self._virtual_packages = [
            *(_virtual_package(*item, "0") for item in virtual.items()),
            _virtual_package("__archspec", "1", arch),
        ]
        self._gateway = self._open_gateway()
        self._has_kept_index = False
        self.refused_on_kept_index = False  # the mirror may since have gained what was missing

    def load(self, *, afresh: bool) -> None:
        """Fetch the channel's index, ahead of the first solve. Unless `afresh`, a recent copy may serve."""
        folders = [f"{self._url.rstrip('/')}/{subdir}/" for subdir in self._subdirs]
        self._has_kept_index = not afresh and has_recent_index(self._cache, folders)
        self._wait(self._load())

    async def _load(self) -> None:
        names = ["python", "pip"]
        if self._has_kept_index:
            kept = self._open_gateway(sharded=False, cache_action="force-cache-only")
            with contextlib.suppress(*_FETCH_ERRORS):  # `clean` may just have taken it
                await kept.query([self._url], self._subdirs, names, channel_relations="disabled")
                self._gateway = kept
                return
        try:
            await self._gateway.query([self._url], self._subdirs, names, channel_relations="disabled")
        except _FETCH_ERRORS as error:
            # rattler goes on to the whole index if the sharded one gives 404. Object stores give 403.
            if "repodata_shards" not in str(error) or "HTTP status" not in str(error):
                raise
            self._gateway = self._open_gateway(sharded=False)
            await self._gateway.query([self._url], self._subdirs, names, channel_relations="disabled")

    def records(self, names: Sequence[str]) -> list[rattler.RepoDataRecord]:
        """All that the channel has of these packages for this processor, with no solve."""
        query = self._gateway.query(
            [self._url], self._subdirs[:1], list(names), recursive=False, channel_relations="disabled"
        )
        return [record for part in self._wait(query) for record in part]

    def solve(
        self, specs: Sequence[str], constraints: Sequence[str] = (), preferred: Sequence[CondaFile] = ()
    ) -> tuple[CondaFile, ...]:
        """Raises NoSolution. `preferred` files stay wherever they can."""
        wanted, bounds = [*map(_match_spec, specs)], [*map(_match_spec, constraints)]
        try:
            records = self._wait(self._solve(wanted, bounds, preferred))
        except exceptions.SolverError as error:
            if "operation has been cancelled" in str(error):
                raise UnfinishedError("The conda solve took too long.", "Pin the conda packages.") from None
            self.refused_on_kept_index = self._has_kept_index
            raise NoSolution(_conflict(str(error), (*specs, *constraints))) from None
        return tuple(sorted(map(_conda_file, records), key=lambda file: file.name))

    async def _solve(
        self, specs: list[rattler.MatchSpec], bounds: list[rattler.MatchSpec], preferred: Sequence[CondaFile]
    ) -> list[rattler.RepoDataRecord]:
        locked = []
        if preferred:
            wanted = [f"{file.name} =={file.version} {file.build}" for file in preferred]
            found = await self._gateway.query(
                [self._url], self._subdirs, wanted, recursive=False, channel_relations="disabled"
            )
            locked = list({record.name.normalized: record for part in found for record in part}.values())
        return await rattler.solve(
            [self._url],
            specs,
            gateway=self._gateway,
            platforms=self._subdirs,
            locked_packages=locked,
            virtual_packages=self._virtual_packages,
            constraints=bounds,
            timeout=_TIMEOUT,
            channel_relations="disabled",
        )

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run one of rattler's coroutines, and turn a failed download or a crash into our own error."""
        try:
            return asyncio.run(work)
        except _FETCH_ERRORS as error:
            raise fetch_error(self._mirrors, self._url, str(error)) from None
        except BaseException as error:
            if "Panic" not in type(error).__name__:  # Rust's, which no module exports
                raise
            raise UnfinishedError(f"The conda solver crashed: {error}", CAPPED) from None

    def _open_gateway(
        self, *, sharded: bool = True, cache_action: CacheAction = "cache-or-fetch"
    ) -> rattler.Gateway:
        """A gateway is rattler's reader of channels. With a sharded index it fetches only what it needs."""
        mirrors, parts = self._mirrors, urlsplit(self._url)
        login, timeout = authorization(mirrors.channel_url()), round(mirrors.timeout * _WHOLE_DOWNLOAD)
        headers = {"Authorization": login} if login else {}
        unchecked = mirrors.trusts(self._url)
        if unchecked:
            config = rattler.Config.from_toml("tls-no-verify = true")
            client = rattler.Client.from_config(config, RETRIES, headers, timeout=timeout)
        else:
            middleware: list[Any] = [RetryMiddleware(RETRIES)]
            if headers:
                middleware.append(
                    AddHeadersMiddleware(lambda host, path: headers if host == parts.hostname else None)
                )
            client = rattler.Client(middleware, timeout=timeout)
        # The client that checks no certificate sends its headers to every host, and shards may lie on
        # another server. So with a password, it reads only the whole index.
        sharded = sharded and not (unchecked and headers)
        source = rattler.SourceConfig(sharded_enabled=sharded, cache_action=cache_action)
        return rattler.Gateway(self._cache, source, max_concurrent_requests=request_limit(), client=client)


def _conflict(report: str, asked: Sequence[str]) -> SolveFailure:
    """Read rattler's proof. The tree's roots have no branch mark, but they are among the specs `asked`."""
    proof = report.removeprefix("Cannot solve the request because of: ")
    roots = _words(" ".join(re.split(r"[ <>=!~\[]", spec)[0] for spec in asked)) & _words(proof)
    packages = frozenset({*roots, *map(canonical, _BRANCH.findall(proof))})
    return SolveFailure(
        kind="conda-conflict",
        text=" ".join(re.sub(r"[│├└─]+", " ", proof).split()),
        packages=packages,
        any_python=packages.isdisjoint(("python", "python-abi")),  # to conda, Python is just a package
        lacks_files="candidates were found" in proof,
    )


def _words(text: str) -> set[str]:
    return {canonical(word) for word in re.findall(r"\w(?:[\w.-]*\w)?", text)}


def _virtual_package(name: str, version: str, build: str) -> rattler.GenericVirtualPackage:
    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), BuildString(build)
    )


def _match_spec(text: str) -> rattler.MatchSpec:
    try:
        return rattler.MatchSpec(text)
    except exceptions.InvalidMatchSpecError as error:
        raise InputError(
            f"Cannot read the conda package {text!r}: {error}.", "Write it as `name` or `name >=1.2,<2`."
        ) from None


def _conda_file(record: rattler.RepoDataRecord) -> CondaFile:
    if not record.sha256:
        raise UnfinishedError(
            f"The conda mirror gives no SHA-256 for {record.file_name}, so it cannot be locked.",
            "Ask for the mirror to be indexed again, or set ENVBUILD_CONDA_FORGE to another.",
        )
    return CondaFile(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        build_number=record.build_number,
        channel=CONDA_FORGE,
        subdir=record.subdir,
        filename=record.file_name,
        sha256=record.sha256.hex(),
        md5=(record.md5 or b"").hex(),
        size=record.size or 0,
        depends=tuple(record.depends),
        constrains=tuple(record.constrains),
        noarch=_noarch_kind(record),
        python_site_packages_path=record.python_site_packages_path,
    )


def _noarch_kind(record: rattler.RepoDataRecord) -> str | None:
    if record.noarch.python:
        return "python"
    if record.noarch.generic:
        return "generic"
    return None
