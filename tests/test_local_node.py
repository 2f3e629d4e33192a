import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import nodes
import psutil
import pytest
from support import free_port, urls

from reranker import Reranker
from reranker.errors import InputError, RerankerError
from reranker.local_node import LocalNode


@pytest.fixture
def home(monkeypatch):
    """A RERANKER_HOME with no nodes and no plugins, which borrows the usual installation."""
    installed = LocalNode()
    home = installed.home / nodes.unique("test-home")
    (home / "node").mkdir(parents=True)
    if (install := installed.home / f"opensearch-{installed.version}").exists():
        (home / install.name).symlink_to(install)
    monkeypatch.setenv("RERANKER_HOME", str(home))
    yield home
    LocalNode().stop()
    shutil.rmtree(home)


def test_the_life_of_the_local_node(cli, home):
    with ExitStack() as stack:
        with suppress(OSError):  # taken either way
            stack.enter_context(socket.create_server(("127.0.0.1", 9250)))
        bystander = stack.enter_context(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        stack.callback(bystander.kill)
        Path(home, "node/pid").write_text(str(bystander.pid))
        assert cli("local", "stop").out == "not running\n"

        first, second = cli("demo").out.split("ISR")
        theirs, ours = first.partition("Three invented")[0].split("reranker sees")
        assert ("software.example" in theirs, "software.example" in ours, "garden.example" in ours) == (
            True,
            False,
            True,
        )
        assert first.index("kitchen.example") < first.index("shop.example")
        assert second.index("shop.example") < second.index("kitchen.example")
        assert cli("local", "status").out.startswith("stopped")

        assert "using the local node" in cli("engines").err
        url = cli("local", "start").out.strip()
        assert url in cli("local", "status").out and not url.endswith(":9250")
        assert len(urls(Reranker(url, "demo-*", timeout=30).search("bicycle chain").hits)) == 6
        if sys.platform == "linux":
            sockets = LocalNode().process().net_connections()
            assert all(s.laddr.ip.endswith("127.0.0.1") for s in sockets if s.status == psutil.CONN_LISTEN)
        assert cli("local", "stop").out == "stopped\n"
        assert bystander.poll() is None


def test_a_node_gains_a_plugin_and_keeps_it_to_itself(home, monkeypatch):
    plain, with_knn = LocalNode(), LocalNode(plugins=["knn"])
    url = plain.start()
    first_process = plain.process().pid
    assert not nodes.has_knn(url)

    with monkeypatch.context() as offline, pytest.raises(RerankerError, match="cannot install the plugin"):
        offline.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
        with_knn.start()
    assert plain.process().pid == first_process
    assert list(home.glob("plugins-*/*")) == []

    assert nodes.has_knn(with_knn.start())
    second_process = plain.process().pid
    with_knn.start()
    assert plain.process().pid == second_process != first_process
    assert list(home.glob("opensearch-*/libexec/opensearch/plugins/*")) == []
    assert LocalNode("other").plugins() == set()

    plain.stop()
    assert nodes.has_knn(plain.start())


def test_an_unknown_plugin_is_refused():
    with pytest.raises(InputError, match="did you mean 'knn'"):
        LocalNode(plugins=["k-nn"])


def test_a_home_with_a_space_is_refused_before_any_download(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("RERANKER_HOME", str(tmp_path / "my files"))
    cli("local", "start", fails="without spaces")
    assert list(tmp_path.iterdir()) == []
