"""The manual's examples, run as they are written but for the ports."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from opensearchpy import OpenSearch
from support import fresh_node

from reranker import config
from reranker.cli import COMMANDS
from reranker.fusion.methods import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def url():
    """The examples name their indices, so they get a node of their own."""
    with fresh_node("manual") as node:
        for index in ("docs", "forum-2025", "forum-2026"):
            document = {"url": "https://help.example/1", "title": "Your password", "text": "reset password"}
            OpenSearch(node.url()).index(index=index, body=document | {"public": True}, refresh=True)
        yield node.url()


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, url, serve, tmp_path):
    for folder in ("examples", "reranker/example"):
        (tmp_path / folder).parent.mkdir(exist_ok=True)
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = os.environ | {"RERANKER_CLUSTER": url, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    served = ""
    for language, code in BLOCK.findall(page.read_text()):
        code = code.replace("http://localhost:9200", url).replace("http://localhost:9400", served)
        if language == "toml":
            (file := tmp_path / (code.split()[1] if code[0] == "#" else "unnamed.toml")).write_text(code)
            config.load_config(file)
        elif code.startswith("reranker serve"):
            served = serve(*shlex.split(code, comments=True)[2:], RERANKER_CLUSTER=url).url
        else:
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-Pc", code]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, code + done.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (target := page.parent / file).exists(), (page, file)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower(), (page, anchor)


def test_the_reference_is_complete():
    sections = config.Config, config.ClusterConfig, config.EngineConfig, config.IdentityConfig, config.ApiConfig
    named = {
        "config.md": [f"`{key}`" for section in sections for key in section.__struct_fields__],
        "commands.md": [f"`reranker {command.__name__.rstrip('_')}" for command in COMMANDS],
        "methods.md": [f"| `{method}` |" for method in METHODS.describe()],
    }
    for page, names in named.items():
        assert [name for name in names if name not in (ROOT / "docs" / page).read_text()] == []
