"""What a filter or a role hides must stay hidden."""

import multiprocessing

import pytest
from opensearchpy import OpenSearch, RequestsHttpConnection

from reranker import Reranker, RerankerError

TENANTS = ["north", "east", "south", "west"]
CLIENTS = {
    "ours": lambda url: url,
    "urllib3": OpenSearch,
    "requests": lambda url: OpenSearch(url, connection_class=RequestsHttpConnection),
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("client", CLIENTS)
def test_forked_workers_get_only_their_own_replies(space, client):
    space.index("shared", [{"url": f"{tenant}/{n}", "tenant": tenant, "text": "x"} for tenant in TENANTS for n in "ab"])
    reranker = Reranker(CLIENTS[client](space.url), space.all, timeout=10)
    reranker.search("x")

    def work(tenant):
        for _ in range(50):
            hits = reranker.search("x", filter={"term": {"tenant": tenant}}).hits
            assert [hit.source["tenant"] for hit in hits] == [tenant] * 2

    workers = [multiprocessing.get_context("fork").Process(target=work, args=(tenant,)) for tenant in TENANTS]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert reranker.search("x").total == 8


def test_an_error_repeats_nothing_of_a_hidden_document(space):
    documents = [{"url": url, "tag": "x", "level": level} for url, level in (("classified", 9), ("open", 1))]
    index = space.index("docs", documents * 20)
    reranker = space.reranker(engines={"open": {"index": index, "filter": {"range": {"level": {"lt": 5}}}}})
    script = {"source": "if (doc['level'].value > 5) { throw new IllegalArgumentException(doc['url'].value) } return 1"}
    with pytest.raises(RerankerError) as caught:
        reranker.search({"terms_set": {"tag": {"terms": ["x"], "minimum_should_match_script": script}}})
    assert "classified" not in f"{caught.value} {vars(caught.value)}"
