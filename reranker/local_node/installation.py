"""Installs OpenSearch, Java and plugins. Nodes share an installation, and none of them changes it."""

import asyncio
import logging
import os
import shutil
import ssl
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

from reranker.errors import RerankerError, needs_extra

PLUGINS = {"knn": "opensearch-knn"}  # the makers' own builds, by the name of their artifact and folder
_LONGEST_DOWNLOAD = 900  # seconds
log = logging.getLogger("reranker")


class Installation:
    """One version of OpenSearch in the folder `home`. The caller holds that folder's lock while it installs."""

    def __init__(self, home: Path, version: str) -> None:
        self._home, self._version = home, version
        self.prefix = home / f"opensearch-{version}"
        self.distribution = self.prefix / "libexec/opensearch"
        self.java_home = self.prefix / "lib/jvm"
        self._plugins = home / f"plugins-{version}"

    def install(self, plugins: Iterable[str] = ()) -> None:
        """Downloads what is missing of OpenSearch, Java and `plugins`."""
        marker = self.distribution / "plugins"  # the package lacks it, so it marks a complete installation
        if not marker.exists():
            self._install_packages()
            marker.mkdir()
        for name in plugins:
            if not (self._plugins / name).exists():
                self._install_plugin(name)

    def assemble(self, target: Path, plugins: Iterable[str]) -> None:
        """Makes `target` a distribution with just these installed plugins.

        OpenSearch loads every plugin in its distribution, so a node that has plugins needs one of its own.
        """
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(self.distribution, target, copy_function=_link)
        for name in plugins:
            shutil.copytree(self._plugins / name, target / "plugins" / PLUGINS[name], copy_function=_link)

    def environment(self, config: Path, temporary: Path) -> dict[str, str]:
        """The variables for OpenSearch's scripts. The user's own Java settings stay out."""
        return {
            "PATH": os.environ.get("PATH", "") + ":/usr/bin:/bin",
            "LC_ALL": "C.UTF-8",
            "OPENSEARCH_JAVA_HOME": str(self.java_home),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": str(temporary),
        }

    def _install_packages(self) -> None:
        with needs_extra("local"):
            import rattler
        log.info("installing OpenSearch %s and Java from conda-forge (once; about 800 MB on disk)", self._version)

        async def install() -> None:
            specs = [f"opensearch=={self._version}", "openjdk 21.*", "openssl >=3.2"]
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, self.prefix, self._home / "packages", show_progress=sys.stderr.isatty())

        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors have no common base
            why = " ".join(str(error).split())[:200]
            raise RerankerError(f"cannot install OpenSearch ({why}): check the network, or set `cluster`") from None

    def _install_plugin(self, name: str) -> None:
        """Works in a scratch folder and ends with one rename, so an interruption leaves no half of a plugin."""
        log.info("installing OpenSearch's %s plugin (once)", name)
        for leftover in self._plugins.glob("scratch-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        scratch = self._plugins / f"scratch-{os.getpid()}"  # the installer of a killed run may still be writing
        try:
            self.assemble(scratch, plugins=())
            self._run_installer(name, scratch)
            (scratch / "plugins" / PLUGINS[name]).rename(self._plugins / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _run_installer(self, name: str, distribution: Path) -> None:
        """OpenSearch's installer knows where the makers publish, and verifies the download's checksum."""
        coordinates = f"org.opensearch.plugin:{PLUGINS[name]}:{self._version}.0"
        options = [*self._trust_options(distribution), *_proxy_options(), "-Djava.io.tmpdir=."]
        environment = self.environment(distribution / "config", distribution)
        try:
            subprocess.run(
                [distribution / "bin/opensearch-plugin", "install", "--batch", coordinates],
                env=environment | {"OPENSEARCH_JAVA_OPTS": " ".join(options)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_LONGEST_DOWNLOAD,
                check=True,
            )
        except subprocess.TimeoutExpired:
            why = f"no end after {_LONGEST_DOWNLOAD} s"
        except subprocess.CalledProcessError as error:
            causes = [line for line in error.stderr.splitlines() if "Exception" in line or "ERROR" in line]
            why = causes[0][:200] if causes else f"exit status {error.returncode}"
        else:
            return
        raise RerankerError(f"cannot install the plugin {coordinates} ({why}): check the network, or set `cluster`")

    def _trust_options(self, distribution: Path) -> list[str]:
        """Makes Java trust what the system trusts. Its own list lacks the certificate of a company's proxy."""
        bundle, openssl = ssl.get_default_verify_paths().cafile, self.prefix / "bin/openssl"
        if not bundle or not openssl.exists():
            return []
        store, password = "trusted.p12", "public"  # relative: the script splits options at spaces
        export = ["pkcs12", "-export", "-nokeys", "-jdktrust", "anyExtendedKeyUsage", "-passout", f"pass:{password}"]
        done = subprocess.run([openssl, *export, "-in", bundle, "-out", distribution / store], capture_output=True)
        if done.returncode:
            log.warning("cannot read the certificates in %s, so Java uses its own", bundle)
            return []
        return [f"-Djavax.net.ssl.trustStore={store}", f"-Djavax.net.ssl.trustStorePassword={password}"]


def _proxy_options() -> list[str]:
    """Java does not read HTTPS_PROXY."""
    address = getproxies().get("https")
    if not address:
        return []
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    return [f"-Dhttps.proxyHost={proxy.hostname}", f"-Dhttps.proxyPort={proxy.port or 80}"]


def _link(source: str, target: str) -> None:
    """A hard link takes no room. A symbolic one would not do: Java's permissions go by the real path."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
