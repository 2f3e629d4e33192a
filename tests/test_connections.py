"""TLS and credentials, through nginx in front of the real cluster."""

import json
import socket
import subprocess
from base64 import b64encode
from contextlib import suppress
from types import SimpleNamespace

import pytest
import requests
import trustme
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hosting import relay
from support import eventually, free_port, http_server, program, urls

from reranker import InputError, Reranker, RerankerError

SECRET = "s3cr:et"
BASIC = "Basic " + b64encode(f"reader:{SECRET}".encode()).decode()
WAYS = {
    "basic": (BASIC, 'username = "reader"\npassword = "${SECRET}"'),
    "bearer": (f"Bearer {SECRET}", 'token = "${SECRET}"'),
    "key": (f"ApiKey {SECRET}", 'api_key = "${SECRET}"'),
}


@pytest.fixture(scope="module")
def proxy(shared_space, tmp_path_factory):
    if not shared_space.url.startswith("http://") or "@" in shared_space.url:
        pytest.skip("the proxy needs an open cluster behind it")
    shared_space.ranked("one", "a")
    folder, ca, port = tmp_path_factory.mktemp("nginx"), trustme.CA(), free_port()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    for name, subject in {"server": "127.0.0.1", "client": "client.example"}.items():
        ca.issue_cert(subject).private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    checks = {name: f'$http_authorization != "{header}"' for name, (header, _) in WAYS.items()}
    checks |= {"certificate": "$ssl_client_verify != SUCCESS", "open": "$request_method = DELETE"}
    places = "".join(
        f"location /{name}/ {{ if ({check}) {{ return 401; }} proxy_pass {shared_space.url}/; }}"
        for name, check in checks.items()
    )
    scratch = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log {folder}/access; {scratch}"
        f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.pem;"
        f"ssl_client_certificate ca.pem; ssl_verify_client optional; {places} }} }}"
    )

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def config(place, settings, trusted=True):
        cluster = f'[cluster]\nurl = "https://127.0.0.1:{port}/{place}"\n' + 'ca_certs = "ca.pem"\n' * trusted
        (folder / "c.toml").write_text(f'indices = "{shared_space.all}"\ntimeout = 30\n{cluster}{settings}')
        return folder / "c.toml"

    with subprocess.Popen([program("nginx"), "-c", folder / "nginx.conf", "-e", folder / "errors"]) as process:
        try:
            eventually(listens)
            yield SimpleNamespace(config=config, log=(folder / "access").read_text)
        finally:
            process.terminate()


@pytest.mark.parametrize("way", WAYS)
def test_credentials_come_from_the_environment_and_reach_no_message(proxy, way, monkeypatch, cli):
    config = proxy.config(way, WAYS[way][1])
    monkeypatch.setenv("SECRET", SECRET)
    assert urls(Reranker.from_config(config).search("x").hits) == ["a"]
    monkeypatch.setenv("SECRET", "mistaken")
    assert "mistaken" not in cli("search", "x", "--config", config, fails="refused the credentials").err
    monkeypatch.delenv("SECRET")
    cli("search", "x", "--config", config, fails="${SECRET}")


def test_a_secret_in_the_config_is_refused(proxy):
    with pytest.raises(InputError, match="must come from the environment"):
        Reranker.from_config(proxy.config("bearer", 'token = "plain"'))


def test_tls_is_verified(proxy):
    with pytest.raises(RerankerError, match="TLS with"):
        Reranker.from_config(proxy.config("open", "", trusted=False)).search("x")


def test_client_certificates(proxy):
    assert Reranker.from_config(proxy.config("certificate", 'client_cert = "client.pem"')).search("x").hits
    with pytest.raises(RerankerError, match="401"):
        Reranker.from_config(proxy.config("certificate", "")).search("x")


def test_searching_only_reads(proxy):
    Reranker.from_config(proxy.config("open", "")).search("x")
    asked = {line.split('"')[1].split()[1].partition("?")[0] for line in proxy.log().splitlines() if '"GET' not in line}
    assert {path.rpartition("/")[2] for path in asked} <= {"_search", "_msearch", "_mtermvectors"} and asked


def test_callers_credentials_pass_through(proxy, serve):
    server = serve(
        "--config", proxy.config("bearer", WAYS["bearer"][1] + "\nforward_credentials = true"), SECRET=SECRET
    )
    for header, status in (
        ({}, 401),
        ({"authorization": "Bearer no"}, 401),
        ({"authorization": WAYS["bearer"][0]}, 200),
    ):
        assert requests.get(f"{server.url}/_search?q=x", headers=header).status_code == status
    assert SECRET not in server.log()


def test_a_caller_learns_nothing_of_engines_that_they_may_not_read(space, serve, write, cli):
    """The node has no security plugin, so a relay refuses what that would."""
    cli("index", write("r.csv", "engine,query,url\nopen,tea,a\nsealed,tea,b\nsealed,teapot plans,c\n"), *space.into)
    other = space.ranked("elsewhere", "d")

    def guard(request):
        if request.headers["authorization"] == "Bearer guest" and b"sealed" in request.path.encode() + request.body:
            return 403, {"error": {"type": "security_exception", "reason": "no permissions for sealed"}}, {}
        return relay(request, space.url)

    with http_server(guard) as marked, http_server(lambda request: relay(request, space.url)) as unmarked:
        config = (
            f'indices = "{space("open")},{space("sealed")}"\ntimeout = 30\n'
            f'[cluster]\nurl = "{marked.url}"\nforward_credentials = true\n[clusters.other]\nurl = "{unmarked.url}"\n'
            f'[engines.far]\nindex = "{other}"\ncluster = "other"'
        )
        url = serve("--config", write("c.toml", config)).url

        def ask(caller, path, body=None):
            return requests.get(f"{url}/{path}", json=body, headers={"authorization": f"Bearer {caller}"})

        assert "sealed" in ask("owner", "_search?q=tea").text and "plans" in ask("owner", "_fusion/suggest?q=tea").text
        assert ask("guest", "_search?q=tea").json()["_shards"] == {
            "total": 2,
            "successful": 2,
            "skipped": 0,
            "failed": 0,
        }
        assert ask("guest", "_fusion/suggest?q=tea").json() == {"queries": ["tea"]}
        assert "sealed" not in ask("guest", "_search?q=tea", {"ext": {"fusion": {"weights": {"seal": 1}}}}).text
        assert ask("guest", "sealed/_search?q=tea").text == ask("guest", "absent/_search").text.replace(
            "absent", "sealed"
        )
        assert ask("guest", "_metrics").status_code == 403
        assert unmarked.seen and not any("authorization" in request.headers for request in unmarked.seen)


def test_sigv4_equals_botocores_signature(space, write, monkeypatch):
    space.ranked("one", "a")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "invented")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with http_server(lambda request: relay(request, space.url)) as server:
        config = write("c.toml", f'[cluster]\nurl = {json.dumps(server.url)}\naws_region = "eu-west-1"')
        assert Reranker.from_config(config, indices=space.all, timeout=30).search("x").hits
    signer = SigV4Auth(Credentials("AKIDEXAMPLE", "invented"), "es", "eu-west-1")
    assert {seen.method for seen in server.seen} == {"GET", "POST"}
    for seen in server.seen:
        parts = dict(part.strip(",").split("=") for part in seen.headers["authorization"].split()[1:])
        headers = {name: seen.headers[name] for name in parts["SignedHeaders"].split(";")}
        request = AWSRequest(seen.method, server.url + seen.path, headers, seen.body)
        request.context["timestamp"] = seen.headers["x-amz-date"]
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert signer.signature(text, request) == parts["Signature"]
