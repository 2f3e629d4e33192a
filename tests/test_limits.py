"""Oversized and damaged input. For a longer search: pytest tests/test_limits.py --hypothesis-profile fuzz"""

import gzip
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reranker import ClusterError, InputError, evaluate
from reranker.config import Config, load_config
from reranker.dsl.lookups import check_lookups
from reranker.dsl.safety import check_filtered
from reranker.engines.boolean import parse_boolean
from reranker.formats.documents import read_documents
from reranker.formats.output import write_rankings
from reranker.formats.qrels import read_classes, read_qrels
from reranker.formats.topics import read_topics
from reranker.fusion.methods import METHODS
from reranker.fusion.ranking import Ranking
from reranker.runset import RunSet
from reranker.server.protocol import parse_search

MEMORY, SECONDS = 1500 << 20, 60
COMMANDS = {
    "results": ("fuse", "{}"),
    "topics": ("run", "{}"),
    "qrels": ("eval", "{}", "{}"),
    "documents": ("load", "{}", "--prefix", "p"),
    "config": ("fuse", "x", "--config", "{}"),
}
HOSTILE = {
    "line.csv.gz": lambda: gzip.compress(b"a" * (1 << 24)) * 256,
    "blanks.jsonl.gz": lambda: gzip.compress(b" " * 1023 * 1024 + b"\n") * 4096,
    "deep.json": lambda: b"[" * 1_000_000,
    "deep.xml": lambda: b"<a>" * 1_000_000,
    "deep.toml": lambda: b"a = " + b"[" * 100_000,
}


@pytest.mark.parametrize("reader", COMMANDS)
@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_files_are_refused_in_bounded_memory_and_time(spawn, write, reader, name):
    file = write(name, HOSTILE[name]())
    process = spawn(*(part.format(file) for part in COMMANDS[reader]), stderr=subprocess.PIPE)
    if sys.platform == "linux":
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_DATA, (MEMORY, MEMORY))
    (line,) = process.communicate(timeout=SECONDS)[1].splitlines()
    assert process.returncode == 1 and line.startswith(f"error: {file}")


def fuse_file(path):
    rankings = ((query, Ranking(table, METHODS.parse("rrf"))) for query, table in RunSet([path]).tables(Config()))
    write_rankings(path.with_name("out.jsonl"), rankings, "tag")


SAMPLES = [
    (fuse_file, "f.csv", 'query,rank,url,score,title\nq,1,http://a.example/,2.5,"T, t"\nq,2,b,1,U\n'),
    (fuse_file, "f.jsonl", '{"query":"q","rank":1,"url":"a","score":2}\n{"query":"q","rank":2,"id":"b"}\n'),
    (fuse_file, "f.json", '{"search_parameters":{"q":"q"},"organic_results":[{"link":"a","position":1}]}'),
    (fuse_file, "f.json", '{"hits":{"hits":[{"_id":"1","_score":1,"_source":{"url":"a"}}]}}'),
    (fuse_file, "f.xml", '<search_results><query id="1"/><snippet id="s"><link>a</link></snippet></search_results>'),
    (fuse_file, "f.run", "1 Q0 a 1 2.0 r\n1 Q0 b 2 1.0 r\n2 Q0 a 1 1 r\n"),
    (fuse_file, "f.tsv", "1\t11\t1\n1\t12\t2\n2\t11\t1\n"),
    (fuse_file, "f.json", '{"1":{"a":2.0,"b":1},"2":{}}'),
    (fuse_file, "f.json", '{"searchParameters":{"q":"q","page":2,"num":1},"organic":[{"link":"a"}]}'),
    (fuse_file, "f.json", '{"kind":"customsearch#search","queries":{"request":[{"startIndex":1}]},"items":[]}'),
    (read_topics, "t.qry", ".I 001\n.W\ntea\n.I 2\n.W\nmilk\n"),
    (read_qrels, "q.json", '{"1":{"a":1,"b":0}}'),
    (read_qrels, "q.rel", "01 28 0 0\n1 35 0 0.000\n"),
    (read_topics, "t", "<top>\n<num> Number: 051\n<title> tea\n</top>\n"),
    (read_topics, "t.tsv", '1\ttea\n2\t"milk"\n'),
    (read_qrels, "q", "1 0 a 1\n1 0 b 0\n"),
    (read_qrels, "q.csv", "query_id,doc_id,grade\n1,a,1\n"),
    (read_classes, "c", "0 a b\n1 c,d\n"),
    (lambda path: list(read_documents([path])), "d", "<DOC>\n<DOCNO>1</DOCNO><TITLE>t</TITLE>x</DOC>\n"),
    (lambda path: list(read_documents([path])), "d.jsonl", '{"id":"1","text":"x"}\n{"id":2,"title":"y"}\n'),
    (
        lambda path: load_config(path).identity.build(),
        "c.toml",
        'method="rrf(k=1)"\n[identity]\nnever=["*a"]\n[weights]\na=1',
    ),
]
PIECES = [
    *',;\t\n\r "#{}[]:<>/\\-.0\0é²',
    "",
    "null",
    "1e999",
    "9" * 30,
    '"\\ud800"',
    "[[]]",
    "{}",
    "true",
    "\ufeff",
    "\x1c",
]
edits = st.lists(st.tuples(st.integers(0, 100), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=4)


def edited(text, changes):
    for at, length, piece in changes:
        text = text[: at % (len(text) + 1)] + piece + text[at % (len(text) + 1) + length :]
    return text


@pytest.mark.parametrize(("read", "name", "sample"), SAMPLES, ids=[name for _, name, _ in SAMPLES])
@given(changes=edits)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(write, read, name, sample, changes):
    with suppress(InputError):
        read(write(name, edited(sample, changes)))


@given(edits)
def test_damaged_expressions_never_crash(changes):
    with suppress(InputError):
        parse_boolean(edited('tea AND (milk OR NOT "green pot")', changes), "text")
    with suppress(InputError):
        METHODS.parse(edited("logn_isr(sigma=0.5)", changes))
    with suppress(InputError):
        evaluate({"1": {"a": 1}}, {"1": ["a"]}, edited("P(rel=1)@10", changes))


names = "query size from _source highlight fields aggs timeout explain ext fusion method weights terms like q df sort"
keys = st.sampled_from(names.split())
values = st.recursive(
    st.sampled_from([None, True, -1, 2, 1.5, 10**30, "", "1s", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
)


@given(st.dictionaries(keys, values, max_size=2), st.dictionaries(keys, values, max_size=3))
def test_no_request_crashes_the_parser(params, body):
    with suppress(InputError, ClusterError):  # the second has the type of error that the cluster would give
        whole = parse_search(None, params, body, 3).request.whole_body()
        check_lookups(whole, lambda _: False)
        check_filtered(whole, "engine")
