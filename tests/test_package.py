import ast
import subprocess
import sys
from pathlib import Path

import pytest

import reranker
from reranker.cli import COMMANDS

SOURCE = Path(reranker.__file__).parent
LAYERS = [
    "errors", "prefetch", "patterns", "specs", "identity", "fusion", "formats", "config",
    "run_tables", "runset", "fused_run",
    "dsl", "cluster", "models", "engines", "indexing", "search", "local_node", "evaluation", "server", "cli",
]  # fmt: skip


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".") for alias in node.names)


def test_imports_run_one_way_and_only_the_cluster_layer_has_the_client():
    for path in SOURCE.rglob("*.py"):
        if (layer := path.relative_to(SOURCE).parts[0].removesuffix(".py")) in ("__init__", "__main__"):
            continue
        for package, *inner in imports(path):
            assert package != "reranker" or LAYERS.index(inner[0]) <= LAYERS.index(layer), (path, inner)
            assert package != "opensearchpy" or layer == "cluster", path


def test_every_public_name_exists():
    assert all(getattr(reranker, name).__name__ == name for name in reranker.__all__)
    assert {"Reranker", "fuse", "evaluate", "tune"} <= set(dir(reranker))


def test_help_loads_no_heavy_library():
    program = "import sys; from reranker.cli import execute; execute(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "polars", "opensearchpy", "scipy", "starlette", "msgspec"}.intersection(loaded)


@pytest.mark.parametrize("command", [command.__name__.rstrip("_") for command in COMMANDS])
def test_each_command_has_help_and_names_a_wrong_option(cli, command):
    assert f"reranker {command}" in cli(command, "--help").out
    cli(command, "--nonsense", fails="--nonsense")


def test_a_missing_extra_is_one_line_that_names_it(cli, monkeypatch, write, tmp_path):
    for module in ("psutil", "matplotlib", "botocore.session"):
        monkeypatch.setitem(sys.modules, module, None)
    cli("local", "status", fails="opensearch-reranker[local]")
    cli("eval", write("q", "1 0 a 1"), write("r", "1 Q0 a 1 1 r"), "--plot", tmp_path / "p.png", fails="[plots]")
    config = write("c.toml", '[cluster]\nurl = "http://127.0.0.1:1"\naws_region = "eu-west-1"')
    cli("engines", "--config", config, fails="[aws]")
