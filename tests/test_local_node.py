import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from support import urls

from reranker import Reranker
from reranker.local_node import LocalNode


def test_the_life_of_the_local_node(cli, monkeypatch):
    installed = LocalNode()
    home = installed.home / "test-home"
    shutil.rmtree(home, ignore_errors=True)
    (home / "node").mkdir(parents=True)
    if (install := installed.home / f"opensearch-{installed.version}").exists():
        (home / install.name).symlink_to(install)
    monkeypatch.setenv("RERANKER_HOME", str(home))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, home)
        stack.callback(LocalNode().stop)
        with suppress(OSError):  # taken either way
            stack.enter_context(socket.create_server(("127.0.0.1", 9250)))
        bystander = stack.enter_context(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        stack.callback(bystander.kill)
        Path(home, "node/pid").write_text(str(bystander.pid))
        assert cli("local", "stop").out == "not running\n"

        first, second = cli("demo").out.split("ISR")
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
