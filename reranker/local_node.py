"""The local node: a real OpenSearch from conda-forge, with its own Java, on loopback."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reranker.cluster.connection import Cluster
from reranker.errors import ClusterError, RerankerError, needs_extra

VERSION = "3.5.0"
_SETTINGS = {
    "cluster.name": "reranker-local",
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    "http.port": "9250-9299",  # the node takes the first that is free
    "transport.port": "9350-9399",
    "node.portsfile": "true",
    "cluster.routing.allocation.disk.threshold_enabled": "false",  # a nearly full laptop would make indices read-only
}
_LONGEST_START = 300
log = logging.getLogger("reranker")


class LocalNode:
    """`name` tells nodes of one installation apart. `settings` override the defaults; an empty value removes one."""

    def __init__(self, name: str = "node", version: str | None = None, settings: Mapping[str, str] | None = None):
        if sys.platform == "win32":
            raise RerankerError("the local node needs Linux, macOS or WSL: name a cluster with --cluster")
        self.version = version or os.environ.get("RERANKER_OPENSEARCH_VERSION") or VERSION
        self._is_root = os.geteuid() == 0
        # OpenSearch refuses to run as root, and another user cannot read root's home.
        data = "/var/lib" if self._is_root else os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
        self.home = Path(os.environ.get("RERANKER_HOME") or Path(data, "reranker")).absolute()
        self.folder = self.home / name
        self._install = self.home / f"opensearch-{self.version}"
        self._settings = _SETTINGS | {f"path.{part}": str(self.folder / part) for part in ("data", "logs")}
        self._settings |= settings or {}

    def process(self) -> Any:
        """The node's process, if it runs. A pid is reused after a crash, so the command line must be ours too."""
        with needs_extra("local"):
            import psutil
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.folder / "pid").read_text()))
            if f"-Epath.data={self._settings['path.data']}" in process.cmdline():
                return process
        return None

    def url(self) -> str | None:
        """Where the node listens, if it does."""
        ports = self.folder / "logs/http.ports"
        return f"http://{ports.read_text().split()[0]}" if self.process() and ports.exists() else None

    def start(self) -> str:
        """Installs and starts the node as far as that is needed, and returns its URL once it can search."""
        with self._locked():
            if not self.process():
                self._ensure_installed()
                log.info("starting the local OpenSearch %s in %s", self.version, self.folder)
                self._launch()
        return self._wait_until_ready()

    def stop(self) -> bool:
        """Says whether it was running."""
        if not self.process():
            return False
        with self._locked():
            for signal, seconds in (("terminate", 60), ("kill", 10)):
                if process := self.process():
                    getattr(process, signal)()
                deadline = time.monotonic() + seconds
                while self.process() and time.monotonic() < deadline:
                    time.sleep(0.1)
            (self.folder / "pid").unlink(missing_ok=True)
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import fcntl

        mask = os.umask(0o022) if self._is_root else None  # the node's own user must read what root installs
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.home / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            mend = "set RERANKER_HOME to a folder that " + ("all users can read" if self._is_root else "you can write")
            raise RerankerError(f"cannot run the local node in {self.home} ({error.strerror}): {mend}") from None
        finally:
            if mask is not None:
                os.umask(mask)

    def _ensure_installed(self) -> None:
        plugins = self._install / "libexec/opensearch/plugins"  # the package lacks it, so it marks a whole install
        if plugins.exists():
            return
        with needs_extra("local"):
            import rattler
        log.info("installing OpenSearch %s and Java from conda-forge (once; about 800 MB on disk)", self.version)

        async def install() -> None:
            specs = [f"opensearch=={self.version}", "openjdk 21.*"]
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, self._install, self.home / "packages", show_progress=sys.stderr.isatty())

        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors have no common base
            why = " ".join(str(error).split())[:200]
            raise RerankerError(f"cannot install OpenSearch ({why}): check the network, or use --cluster") from None
        plugins.mkdir()

    def _launch(self) -> None:
        home, config = self._install / "libexec/opensearch", self.folder / "config"
        shutil.rmtree(config, ignore_errors=True)
        config.mkdir()
        shutil.copyfile(home / "config/log4j2.properties", config / "log4j2.properties")
        (config / "opensearch.yml").write_text("")
        stock = (home / "config/jvm.options").read_text().splitlines()
        # The stock options write logs and dumps into the installation.
        options = [line for line in stock if not any(word in line for word in ("logs/", "HeapDump", "-Xms", "-Xmx"))]
        heap = os.environ.get("RERANKER_HEAP", "1g")
        (config / "jvm.options").write_text("\n".join([*options, f"-Xms{heap}", f"-Xmx{heap}", ""]))
        user: dict[str, Any] = {}
        if self._is_root:
            import pwd

            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for part in ("config", "data", "logs", "tmp"):
            (self.folder / part).mkdir(0o700, exist_ok=True)
            if user:
                os.chown(self.folder / part, user["user"], user["group"])
        (self.folder / "logs/http.ports").unlink(missing_ok=True)
        environment = {
            "PATH": os.environ.get("PATH", "") + ":/usr/bin:/bin",
            "LC_ALL": "C.UTF-8",
            "OPENSEARCH_JAVA_HOME": str(self._install / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": str(self.folder / "tmp"),
        }
        command = [
            str(home / "bin/opensearch"),
            *(f"-E{name}={value}" for name, value in self._settings.items() if value),
        ]
        with (self.folder / "console.log").open("w") as console:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            self._child = subprocess.Popen(command, env=environment, cwd="/", start_new_session=True, **streams, **user)
        (self.folder / "pid").write_text(str(self._child.pid))

    def _wait_until_ready(self) -> str:
        deadline, missed = time.monotonic() + _LONGEST_START, 0
        while time.monotonic() < deadline and missed < 5:  # a process shows no command line for a moment in an exec
            missed = 0 if self.process() else missed + 1
            if url := self.url():
                cluster = Cluster(url)
                with suppress(ClusterError):
                    cluster.json("GET", "/_cluster/health", wait_for_no_initializing_shards="true")
                    health = cluster.json("GET", "/_cluster/health", wait_for_events="languid")
                    if health["status"] != "red" or time.monotonic() > deadline - _LONGEST_START + 60:
                        return url
            time.sleep(0.2)
        raise RerankerError(f"the local node did not start: see {self.folder / 'console.log'}")
