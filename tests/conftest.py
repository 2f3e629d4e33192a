import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import nodes
import pytest
from hypothesis import HealthCheck, settings
from support import Space, wrapper

from reranker.cli import execute
from reranker.local_node import VERSION

slow = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=100, **slow)
settings.register_profile("fuzz", max_examples=10_000, **slow)
settings.load_profile("seeded")

for name in ("RERANKER_CLUSTER", "RERANKER_TOKEN"):  # a developer's own must not reach the tests
    os.environ.pop(name, None)


def has_docker():
    import docker

    with suppress(docker.errors.DockerException, OSError):
        return docker.from_env(timeout=5).ping()
    return False


@pytest.fixture(scope="session")
def cluster():
    """The URL of a real cluster. RERANKER_TEST_CLUSTER is a URL, `docker` or `local`."""
    choice = os.environ.get("RERANKER_TEST_CLUSTER") or ("docker" if has_docker() else "local")
    if choice == "local":
        with nodes.running("knn") as url:
            yield url
    elif choice == "docker":
        with container(os.environ.get("RERANKER_TEST_IMAGE", f"opensearchproject/opensearch:{VERSION}")) as running:
            yield f"http://{running.get_container_host_ip()}:{running.get_exposed_port(9200)}"
    else:
        yield choice


@pytest.fixture(scope="session")
def knn_cluster(cluster):
    """The URL of an OpenSearch with k-NN: the cluster under test, if it has the plugin. Use the engine "lucene"."""
    if nodes.has_knn(cluster):
        yield cluster
    else:
        with nodes.running("knn") as url:
            yield url


@pytest.fixture(scope="session")
def secured():
    """OpenSearch 2.19 with k-NN, neural-search and security, as a `nodes.Secured`."""
    with nodes.running("secured") as url:
        yield nodes.Secured(url)


@pytest.fixture(scope="session")
def elasticsearch():
    """The URL of a bare Elasticsearch 8."""
    with nodes.running("elasticsearch") as url:
        yield url


def container(image):
    from testcontainers.community.elasticsearch import ElasticSearchContainer
    from testcontainers.community.opensearch import OpenSearchContainer

    if "elasticsearch" in image:
        return ElasticSearchContainer(image).with_env("ES_JAVA_OPTS", "-Xms1g -Xmx1g")
    return OpenSearchContainer(image).with_env("cluster.routing.allocation.disk.threshold_enabled", "false")


@pytest.fixture
def space(cluster):
    with Space(cluster) as own:
        yield own


@pytest.fixture(scope="module")
def shared_space(cluster):
    with Space(cluster) as own:
        yield own


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("RERANKER_DATA") or Path(__file__).parents[2] / "shared/data")
    if not folder.is_dir():
        pytest.skip("the public data sets are absent: set RERANKER_DATA")
    return folder.absolute()


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


class Outcome(NamedTuple):
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Runs a command. With `fails`, it must end in one line of error that has those words."""

    def run(*arguments, fails=None):
        capfd.readouterr()
        status = execute(list(map(str, arguments)))
        sys.stdout.flush()
        outcome = Outcome(*capfd.readouterr())
        assert bool(status) == (fails is not None), outcome.err
        if fails is not None:
            last = outcome.err.splitlines()[-1]
            assert last.startswith("error: ") and fails in last, outcome.err
        return outcome

    return run


@pytest.fixture
def serve():
    """Starts `reranker serve` as a process."""
    with ExitStack() as stack:
        yield lambda *arguments, **env: stack.enter_context(wrapper(*arguments, **env))


@pytest.fixture
def spawn():
    """Starts a command as a process that does not outlive the test."""
    with ExitStack() as stack:

        def spawn(*arguments, **options):
            command = [sys.executable, "-m", "reranker", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, text=True, **options))
            stack.callback(process.kill)
            return process

        yield spawn
