"""How the command line and the config take what people type."""

import json

import pytest

from reranker import InputError
from reranker.config import load_config


def test_repeated_lists_are_joined(space, cli, write):
    one, two = space.ranked("one", ["a"]), space.ranked("two", ["b"])
    both = "--indices", one, f"--indices={two}", "--cluster", space.url
    assert [row["engine"] for row in json.loads(cli("engines", *both, "--json").out)] == [one, two]
    topics = write("topics.csv", "id,title,description\n1,x,y\n")
    pooled = cli("pool", "--topics", topics, "--field", "title", "--field", "description", *both)
    assert "1,x y,a," in pooled.out and "1,x y,b," in pooled.out and "warning" not in pooled.err
    results = write("r.csv", "7,https://a.example/\n")
    assert cli("fuse", results, "--columns", "query_id", "--columns", "url").out.startswith("7 Q0 https://a.example/")


def test_a_repeated_single_value_gets_a_warning(cli, write):
    run = write("a.run", "1 Q0 a 1 1 r\n")
    outcome = cli("fuse", run, "--method", "isr", "--method", "rrf")
    assert outcome.out.split()[-1] == "rrf" and "only the last --method" in outcome.err
    assert not cli("fuse", run, "--method=rrf", "--method=rrf", "--weight=a=1", "--weight=a=2", "--repeats").err


def test_a_search_for_json_says_that_it_is_read_as_words(space, cli):
    space.ranked("one", ["a"])
    outcome = cli("search", ' {"match": {"text": "x"}}', *space.engines)
    assert "1 result" in outcome.out and "searched as plain words" in outcome.err
    for text in ("{x}", "42", '"x"', "[" * 3000):
        assert "plain words" not in cli("search", text, *space.engines).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[engines.a]\n[engines.docs]\nfields = "title"', r"got `str` - at `engines\.docs\.fields`"),
        ("[engines.a]\n[engines.docs]\nfeilds = []", r"key in \[engines\.docs\]"),
        ("[engines]\ndocs = 1", r"at `engines\.docs`"),
        ("[clusters.eu]\nurl = 1", r"at `clusters\.eu\.url`"),
        ("[collect.web]\npages = 0", r"at `collect\.web\.pages`"),
    ],
)
def test_a_mistake_in_a_config_names_its_section(write, text, words):
    with pytest.raises(InputError, match=words):
        load_config(write("r.toml", text))


def test_help_is_whole_and_fits_its_command(cli):
    assert "..." not in cli("--help").out.partition("Commands:")[2]
    assert "_id" not in cli("fuse", "--help").out
