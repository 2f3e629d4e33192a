"""Real nodes with plugins, and Elasticsearch. Each installs itself once, beside the local node.

`python tests/nodes.py NAME` starts one and prints the variable that makes the fixtures use it. Ctrl-C deletes it.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

import trustme
from cryptography.hazmat.primitives import serialization as formats
from opensearchpy import OpenSearch
from support import QUICK_START, QuickNode, program

from reranker.local_node import LocalNode

PASSWORD = "only-for-tests"
PASSWORD_HASH = "$2b$04$FdWGXi6n2qmOpVfcciuh7.f7C4LhkWqLY3SgQoyjmHZt57kPDwHm2"  # bcrypt
ELASTICSEARCH_VERSION = "8.19.21"
SECURITY_API = "/_plugins/_security/api"
OTHER_PORTS = {"http.port": "9450-9499", "transport.port": "9550-9599"}


def unique(name):
    return f"{name}-{uuid4().hex[:6]}"


def signed_in(url, user):
    return url.replace("://", f"://{user}:{PASSWORD}@")


def unpacked(artifact, home):
    """The folder with a Maven artifact's zip file unpacked. It is downloaded once."""
    folder = home / "artifacts" / artifact.partition(":")[2].replace(":", "-")
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            options = [f"-Dartifact={artifact}:zip", f"-DoutputDirectory={scratch}"]
            command = [program("mvn"), "-q", "-B", "dependency:copy", *options]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            shutil.unpack_archive(next(Path(scratch).glob("*.zip")), Path(scratch, "unpacked"))
            Path(scratch, "unpacked").rename(folder)
    return folder


class KnnNode(QuickNode):
    def __init__(self):
        super().__init__(unique("knn"), settings=OTHER_PORTS, plugins=["knn"])


class SecuredNode(QuickNode):
    """The newest version that has builds of all three plugins. HTTP is plain, and needs a password."""

    def __init__(self):
        security = {
            "ssl.transport.pemcert_filepath": "node.pem",
            "ssl.transport.pemkey_filepath": "node.key",
            "ssl.transport.pemtrustedcas_filepath": "authority.pem",
            "allow_default_init_securityindex": "true",
            "restapi.roles_enabled": "all_access",
            "unsupported.restapi.allow_securityconfig_modification": "true",
            "password.hashing.bcrypt.rounds": "4",
        }
        settings = OTHER_PORTS | {f"plugins.security.{name}": value for name, value in security.items()}
        super().__init__(unique("secured"), "2.19.1", settings, plugins=["knn"])

    def _distribution(self, plugins):
        own = super()._distribution(plugins)
        for name in ("neural-search", "opensearch-security"):
            plugin = unpacked(f"org.opensearch.plugin:{name}:{self.version}.0", self.home)
            shutil.copytree(plugin, own / "plugins" / name, copy_function=os.link)
        (own / "plugins/opensearch-security/config").rename(own / "config/opensearch-security")
        return own

    def _write_config(self, distribution, config):
        super()._write_config(distribution, config)
        authority = trustme.CA()
        certificate = authority.issue_cert("127.0.0.1")
        key = formats.load_pem_private_key(certificate.private_key_pem.bytes(), None)
        authority.cert_pem.write_to_path(config / "authority.pem")
        certificate.cert_chain_pems[0].write_to_path(config / "node.pem")
        pkcs8 = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption())
        (config / "node.key").write_bytes(pkcs8)
        (config / "opensearch-security/internal_users.yml").write_text(
            "_meta: {type: internalusers, config_version: 2}\n"
            f"admin: {{hash: '{PASSWORD_HASH}', backend_roles: [admin]}}\n"
        )

    def _health(self, url):
        return super()._health(signed_in(url, "admin"))


class ElasticsearchNode(LocalNode):
    """Elastic's bare server, on the local node's Java. It has no `GET /`, no Painless and no stemmers."""

    def __init__(self):
        super().__init__(unique("elasticsearch"), settings=OTHER_PORTS | {"xpack.security.enabled": "false"})

    def _distribution(self, plugins):
        artifact = f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{ELASTICSEARCH_VERSION}"
        installed = unpacked(artifact, self.home) / f"elasticsearch-{ELASTICSEARCH_VERSION}"
        for script in installed.glob("bin/*"):
            script.chmod(0o755)
        return installed

    def _program(self, distribution, config):
        return distribution / "bin/elasticsearch", {
            "PATH": os.environ["PATH"],
            "LC_ALL": "C.UTF-8",
            "ES_JAVA_HOME": str(self._installation.java_home),
            "ES_PATH_CONF": str(config),
            "ES_TMPDIR": str(self.folder / "tmp"),
            "ES_JAVA_OPTS": QUICK_START,
        }


NODES = {"knn": KnnNode, "secured": SecuredNode, "elasticsearch": ElasticsearchNode}


def variable(name):
    return f"RERANKER_TEST_{name.upper()}"


@contextmanager
def running(name):
    """The URL of one of `NODES`: the one in its variable, or else a new node that is deleted afterwards."""
    if url := os.environ.get(variable(name)):
        yield url
        return
    node = NODES[name]()
    try:
        yield node.start()
    finally:
        node.stop()
        shutil.rmtree(node.folder, ignore_errors=True)


def has_knn(url):
    with closing(OpenSearch(url)) as client:
        return any(plugin["component"] == "opensearch-knn" for plugin in client.cat.plugins(format="json"))


class User(NamedTuple):
    name: str
    password: str
    url: str  # with the name and password in it


class Secured:
    """The secured node. `url` has no credentials in it, and `admin_url` has the administrator's."""

    def __init__(self, url):
        parts = urlsplit(url)
        self.url = f"{parts.scheme}://{parts.hostname}:{parts.port}"
        self.admin_url = signed_in(self.url, "admin")

    def user(self, *patterns, actions=("read",), cluster=("cluster_composite_ops_ro",), roles=(), **limits):
        """Makes a user.

        Args:
            patterns: The indices on which the user has `actions`. Without any, the user has only `roles`.
            actions: Stock action groups such as "read", or single permissions.
            cluster: The cluster permissions that go with `patterns`.
            roles: More roles. Each is a stock role's name, such as "readall", or a whole definition.
            limits: For `patterns`: `dls` (a query), `fls` and `masked_fields` (lists of fields).
        """
        if isinstance(limits.get("dls"), dict):
            limits["dls"] = json.dumps(limits["dls"])
        if patterns:
            permission = {"index_patterns": patterns, "allowed_actions": actions, **limits}
            roles = [*roles, {"cluster_permissions": cluster, "index_permissions": [permission]}]
        names = [role if isinstance(role, str) else self._role(role) for role in roles]
        name = unique("user")
        self._call("PUT", f"internalusers/{name}", {"hash": PASSWORD_HASH, "opendistro_security_roles": names})
        return User(name, PASSWORD, signed_in(self.url, name))

    @contextmanager
    def do_not_fail_on_forbidden(self, empty=False):
        """Within this, the node leaves out forbidden indices. With `empty`, it does so even if none is left."""
        self._set_dynamic(do_not_fail_on_forbidden=True, do_not_fail_on_forbidden_empty=empty)
        try:
            yield
        finally:
            self._set_dynamic(do_not_fail_on_forbidden=False, do_not_fail_on_forbidden_empty=False)

    def _role(self, definition):
        name = unique("role")
        self._call("PUT", f"roles/{name}", definition)
        return name

    def _set_dynamic(self, **settings):
        patch = [{"op": "add", "path": f"/config/dynamic/{name}", "value": value} for name, value in settings.items()]
        self._call("PATCH", "securityconfig", patch)

    def _call(self, method, path, body):
        with closing(OpenSearch(self.admin_url, timeout=60)) as client:
            client.transport.perform_request(method, f"{SECURITY_API}/{path}", body=body)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in NODES:
        sys.exit(f"usage: python tests/nodes.py {'|'.join(NODES)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running(sys.argv[1]) as address:
        print(f"export {variable(sys.argv[1])}={address}", flush=True)
        signal.pause()
