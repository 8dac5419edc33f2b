"""Serving specs to vary, and a hub of our own."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gpuyard.sizing import hub

LLAMA_70B = "meta-llama/Llama-3.1-70B-Instruct"
PLACES = {
    "aws": {"region": "us-east-1"},
    "azure": {"region": "eastus"},
    "gcp": {"region": "us-central1", "account": "example-project"},
    "openstack": {
        "region": "RegionOne",
        "network": {"external": "public"},
        "access": {"via": "public", "ssh_from": "203.0.113.0/24"},
    },
}
SECRETS = {
    "aws": "arn:aws:secretsmanager:us-east-1:123456789012:secret:{}-AbCdEf",
    "azure": "https://team-vault.vault.azure.net/secrets/{}",
    "gcp": "projects/example-project/secrets/{}",
}
CERTIFICATES = {
    "aws": "arn:aws:acm:us-east-1:123456789012:certificate/11111111-2222-3333-4444-555555555555",
    "azure": "https://team-vault.vault.azure.net/certificates/chat",
    "gcp": "projects/example-project/locations/us-central1/certificates/chat",
}


def spec(cloud="aws", serve=None, top=None, **pool):
    """One pool named `llm`, which serves Qwen3-8B unless `serve` says otherwise."""
    if cloud == "openstack":
        pool = {"machine": "gpu.large", "image": "ubuntu", **pool}
    pools = {"llm": {"serve": {"model": "Qwen/Qwen3-8B", **(serve or {})}, **pool}}
    base = {"name": "chat", "cloud": cloud, "access": {"ssh_from": "203.0.113.0/24"}}
    return base | PLACES[cloud] | {"pools": pools} | (top or {})


def public(cloud, **more):
    keys = {"api_key": SECRETS[cloud].format("key"), "certificate": CERTIFICATES[cloud]}
    return {"expose": "public", "allow_from": ["198.51.100.0/24"], **keys, **more}


def token(cloud="aws"):
    return {"HF_TOKEN": SECRETS[cloud].format("hf")}


def config(model="Qwen/Qwen3-8B", **changes):
    return hub.built_in()[model.lower()]["config"] | changes


def folder_with(path, document):
    (path / "config.json").write_text(json.dumps(document))
    return str(path)


@contextmanager
def web_server(answer):
    """`answer(path, authorization)` gives a status, headers and a body. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path, self.headers["Authorization"])
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode() if isinstance(body, str) else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
