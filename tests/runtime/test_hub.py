"""Loading a model when the hub is of no help."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from posekit import PosekitError
from posekit.runtime import hub


@pytest.fixture
def use_port(monkeypatch, tmp_path):
    """Point the hub's client, with an empty cache, at a port on loopback."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    def use(port):
        address = f"http://127.0.0.1:{port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    return use


@pytest.fixture
def server(use_port):
    """A hub that gives every request its `answer`: a status and an error code."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests += 1
            self.send_response(server.answer[0])
            self.send_header("X-Error-Code", server.answer[1])
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        use_port(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def refusal(name):
    with pytest.raises(PosekitError) as caught, hub.loading(name, "--backbone"):
        (hub.local_folder(name) / "config.json").read_bytes()
    assert name in str(caught.value) and "--backbone" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port(use_port, monkeypatch, listening):
    monkeypatch.setattr(hub, "_HUB_TIMEOUT", 0.1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        use_port(port.getsockname()[1])
        assert "out of reach" in refusal("some/model")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((503, ""), "out of reach"),
        ((429, ""), "out of reach"),
        ((404, "RepoNotFound"), "no such folder"),
        ((401, "GatedRepo"), "accept its terms"),
    ],
)
def test_a_refusal_is_explained_without_retries(server, answer, cause):
    server.answer = answer
    assert cause in refusal("some/model")
    assert server.requests == 1


def test_a_model_needs_no_config_json(server):
    server.answer = 404, "EntryNotFound"
    assert hub.reachable("some/pipeline") == "some/pipeline"


@pytest.mark.parametrize("file", ["config.json", "model_index.json"])
def test_the_cache_stands_in_for_the_hub(server, tmp_path, file):
    server.answer, commit = (503, ""), "a" * 40
    snapshot = tmp_path / "models--some--model/snapshots" / commit
    snapshot.mkdir(parents=True)
    (snapshot / file).write_text("{}")
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(commit)
    assert hub.reachable("some/model") == str(snapshot)


def test_a_wrong_path_is_not_blamed_on_the_network(server, tmp_path):
    (tmp_path / "weights.pth").touch()
    assert "network" not in refusal(str(tmp_path))
    assert "a file, not a folder" in refusal(str(tmp_path / "weights.pth"))
    assert "does not exist" in refusal("models/mine/dino")
    assert server.requests == 0
