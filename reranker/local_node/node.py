"""Starts and stops a node."""

import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from reranker.cluster.connection import Cluster
from reranker.errors import ClusterError, RerankerError, needs_extra, unknown
from reranker.local_node.installation import PLUGINS, Installation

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
_LONGEST_START = 300  # seconds
_LONGEST_RECOVERY = 60  # after that, a red index is taken to stay red
log = logging.getLogger("reranker")


class LocalNode:
    """A node with its own data, plugins and process.

    Args:
        name: Tells the nodes of one installation apart.
        version: OpenSearch's version. Default: RERANKER_OPENSEARCH_VERSION, or else `VERSION`.
        settings: Override the default settings. An empty value removes one.
        plugins: `["knn"]` adds the k-NN plugin. The node keeps it on later starts, as its data may need it.
            This build has no native libraries, so a vector field must name the engine "lucene".
    """

    def __init__(
        self,
        name: str = "node",
        version: str | None = None,
        settings: Mapping[str, str] | None = None,
        plugins: Iterable[str] = (),
    ) -> None:
        if sys.platform == "win32":
            raise RerankerError("the local node needs Linux, macOS or WSL: set `cluster` to a cluster's URL")
        self.version = version or os.environ.get("RERANKER_OPENSEARCH_VERSION") or VERSION
        self.home = _home()
        self.folder = self.home / name
        self._installation = Installation(self.home, self.version)
        self._wanted_plugins = set(plugins)
        if unknown_plugins := self._wanted_plugins - PLUGINS.keys():
            raise unknown("plugin", min(unknown_plugins), PLUGINS)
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
        with suppress(FileNotFoundError, IndexError):
            if self.process():
                return "http://" + (self.folder / "logs/http.ports").read_text().split()[0]
        return None

    def plugins(self) -> set[str]:
        """The plugins that the node runs with, or last ran with."""
        return {name for name in PLUGINS if (self.folder / "plugins" / name).exists()}

    def start(self) -> str:
        """Installs and starts the node as far as that is needed, and returns its URL once it can search.

        A node that runs without one of its `plugins` is restarted, after the download has succeeded.
        """
        if " " in str(self.folder):  # OpenSearch's script splits Java's options at spaces
            raise RerankerError(f"OpenSearch cannot run in {self.folder}: set RERANKER_HOME to a path without spaces")
        with self._locked():
            plugins = self.plugins() | self._wanted_plugins
            if not self.process() or plugins != self.plugins():
                self._installation.install(plugins)
                self._terminate()
                log.info("starting the local OpenSearch %s in %s", self.version, self.folder)
                self._launch(plugins)
        return self._wait_until_ready()

    def stop(self) -> bool:
        """Stops the node, and says whether it was running. Its data stays."""
        if not self.process():
            return False
        with self._locked():
            self._terminate()
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import fcntl

        mask = os.umask(0o022) if _is_root() else None  # the node's own user must read what root installs
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.home / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            fix = "set RERANKER_HOME to a folder that " + ("all users can read" if _is_root() else "you can write")
            raise RerankerError(f"cannot run the local node in {self.home} ({error.strerror}): {fix}") from None
        finally:
            if mask is not None:
                os.umask(mask)

    def _terminate(self) -> None:
        for signal, seconds in (("terminate", 60), ("kill", 10)):
            if process := self.process():
                getattr(process, signal)()
            deadline = time.monotonic() + seconds
            while self.process() and time.monotonic() < deadline:
                time.sleep(0.1)
        (self.folder / "pid").unlink(missing_ok=True)

    def _launch(self, plugins: set[str]) -> None:
        for name in plugins:
            (self.folder / "plugins" / name).mkdir(parents=True, exist_ok=True)
        distribution = self._distribution(plugins)
        config = self.folder / "config"
        shutil.rmtree(config, ignore_errors=True)
        self._write_config(distribution, config)
        user = self._prepare_folders()
        (self.folder / "logs/http.ports").unlink(missing_ok=True)
        program, environment = self._program(distribution, config)
        arguments = [f"-E{name}={value}" for name, value in self._settings.items() if value]
        with (self.folder / "console.log").open("w") as console:
            self._child = subprocess.Popen(
                [program, *arguments],
                env=environment,
                cwd="/",
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                **user,
            )
        (self.folder / "pid").write_text(str(self._child.pid))

    def _distribution(self, plugins: set[str]) -> Path:
        if not plugins:
            return self._installation.distribution
        own = self.folder / "opensearch"
        self._installation.assemble(own, plugins)
        return own

    def _program(self, distribution: Path, config: Path) -> tuple[Path, dict[str, str]]:
        return distribution / "bin/opensearch", self._installation.environment(config, self.folder / "tmp")

    def _write_config(self, distribution: Path, config: Path) -> None:
        shutil.copytree(distribution / "config", config, copy_function=shutil.copyfile)
        stock = (config / "jvm.options").read_text().splitlines()
        # The stock options write logs and dumps into the installation.
        options = [line for line in stock if not any(word in line for word in ("logs/", "HeapDump", "-Xms", "-Xmx"))]
        heap = os.environ.get("RERANKER_HEAP", "1g")
        (config / "jvm.options").write_text("\n".join([*options, f"-Xms{heap}", f"-Xmx{heap}", ""]))

    def _prepare_folders(self) -> dict[str, Any]:
        """Makes the folders that the node writes. Returns the arguments for Popen that name the node's user."""
        folders = [self.folder / part for part in ("config", "data", "logs", "tmp")]
        for folder in folders:
            folder.mkdir(0o700, exist_ok=True)
        if not _is_root():
            return {}
        import pwd

        nobody = pwd.getpwnam("nobody")  # OpenSearch refuses to run as root
        for folder in folders:
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _wait_until_ready(self) -> str:
        started, misses = time.monotonic(), 0
        # A process shows no command line for a moment during an exec, so one miss does not mean that it has ended.
        while time.monotonic() - started < _LONGEST_START and misses < 5:
            misses = 0 if self.process() else misses + 1
            if url := self.url():
                with suppress(ClusterError):
                    if self._health(url) != "red" or time.monotonic() - started > _LONGEST_RECOVERY:
                        return url
            time.sleep(0.2)
        raise RerankerError(f"the local node did not start: see {self.folder / 'console.log'}")

    def _health(self, url: str) -> str:
        with closing(Cluster(url)) as cluster:
            cluster.json("GET", "/_cluster/health", wait_for_no_initializing_shards="true")
            return str(cluster.json("GET", "/_cluster/health", wait_for_events="languid")["status"])


def _is_root() -> bool:
    return os.geteuid() == 0


def _home() -> Path:
    if chosen := os.environ.get("RERANKER_HOME"):
        return Path(chosen).absolute()
    if _is_root():  # the node runs as another user, who cannot read root's home
        return Path("/var/lib/reranker")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "reranker").absolute()
