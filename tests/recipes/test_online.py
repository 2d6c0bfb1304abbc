"""What the real W&B client sends, as a stand-in server on this machine receives it."""

import gzip
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("folder")

OPTIONS = "--recipe image-global --train.steps 20 --train.batch 256 --model.rank 4 --model.hidden 8 --wandb"


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
        self.server.requests.append((self.path, body))
        reply = json.dumps({"data": self.answer(**json.loads(body))} if self.path == "/graphql" else {}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_GET = do_POST

    def answer(self, query, variables=None, **_):
        if "upsertBucket" in query:
            self.server.runs.append(variables)
            project = {"id": "p", "name": "inr", "entity": {"id": "e", "name": "me"}}
            return {"upsertBucket": {"bucket": {"id": "b", "name": variables["name"], "project": project}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.server.url}/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            return {"createArtifact": {"artifact": {"id": "a", "state": "PENDING", "artifactSequence": {}}}}
        if "createArtifactManifest(" in query:
            file = {"id": "f", "uploadUrl": f"{self.server.url}/manifest", "uploadHeaders": []}
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}
        if "createArtifactFiles(" in query:
            node = {"uploadUrl": f"{self.server.url}/artifact", "uploadHeaders": [], "artifact": {"id": "a"}}
            return {"createArtifactFiles": {"files": {"edges": [{"node": node}]}}}
        if "commitArtifact(" in query:
            return {"commitArtifact": {"artifact": {"id": "a", "digest": ""}}}
        # An account that asks for code to be saved.
        viewer = {"id": "1", "entity": "me", "flags": '{"code_saving_enabled": true}', "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": None, "model": None}

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.url, server.requests, server.runs = f"http://127.0.0.1:{server.server_port}", [], []
        for name, value in {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40, "NO_PROXY": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_run_goes_on_and_nothing_of_the_machine_is_sent(server, picture, command, at_step):
    for words in ("init -q", "remote add origin secret-remote"):
        subprocess.run(["git", *words.split()], check=True)
    at_step(9, lambda: signal.raise_signal(signal.SIGINT))
    assert command(f"fit {picture('Jane-Doe.png')} {OPTIONS}")[0] == 130
    status, _, errors = command(f"fit Jane-Doe.png {OPTIONS} --resume")
    assert (status, "failed" in errors) == (0, False)

    assert len({run["name"] for run in server.runs}) == 1
    assert not any(run.get(key) for run in server.runs for key in ("host", "commit", "repo"))
    assert {run.get("program") for run in server.runs} <= {None, "inr"}
    sent = b"".join(body for path, body in server.requests if not path.endswith(".png"))
    assert b"file/psnr" in sent and b"createArtifact(" in sent
    for private in ("Jane-Doe", "secret-remote", os.getcwd(), sys.prefix, "pytest", f"{Path.home()}/"):
        assert private.encode() not in sent
    others = {path for path, _ in server.requests if not path.startswith(("/graphql", "/files/", "/media/"))}
    assert others == {"/config.yaml", "/wandb-summary.json", "/manifest", "/artifact"}
    uploads = dict(server.requests)
    assert uploads["/artifact"] == Path("Jane-Doe.png.inrz").read_bytes()
    staged = json.loads(uploads["/manifest"])["contents"]["field.inrz"].get("local_path", "")
    assert not os.path.exists(os.path.dirname(staged))


def test_an_offline_run_is_sent_later_with_its_file_and_no_path(server, picture, command):
    command(f"fit {picture()} --wandb --tracking.offline")
    assert not server.requests
    subprocess.run([sys.executable, "-m", "wandb", "sync", *Path("wandb").glob("offline-run-*")], check=True)
    uploads = dict(server.requests)
    assert uploads["/artifact"] == Path("a.png.inrz").read_bytes()
    assert b"pytest" not in uploads["/manifest"] and b'"/' not in uploads["/manifest"]
