"""What release 0.1.0 (commit 303858d) stored still opens, and gives the lists that it gave then.

`released/` holds the indices and configs that it wrote from the invented examples, and its runs on them.
"""

import json
from pathlib import Path

import pytest
from opensearchpy import helpers


def rows(name):
    return list(map(json.loads, (Path(__file__).parent / "released" / name).read_text().splitlines()))


@pytest.fixture(scope="module")
def stored(shared_space):
    for row in rows("indices-1.jsonl"):
        index = shared_space(row["index"])
        shared_space.client.indices.create(index=index, body={name: row[name] for name in ("settings", "mappings")})
        actions = ({"_id": id_, "_source": source} for id_, source in row["documents"].items())
        helpers.bulk(shared_space.client, actions, index=index, refresh=True)
    return shared_space


@pytest.mark.parametrize("run", rows("runs-1.jsonl"), ids=["recorded", "models", "tuned", "typed"])
def test_format_1_gives_the_same_lists(stored, cli, write, run):
    engines = "--indices", stored(run["indices"]), "--cluster", stored.url, "--config", write("c.toml", run["config"])
    lists = {}
    for line in cli("run", write("topics.tsv", run["topics"]), *engines).out.splitlines():
        lists.setdefault(line.split()[0], []).append(line.split()[2])
    assert {topic: " ".join(documents) for topic, documents in lists.items()} == run["lists"]
