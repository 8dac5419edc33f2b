"""EC2's metadata service, version 2 only. Run alone, it serves a file as S3's object too."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ROLES = "/latest/meta-data/iam/security-credentials/"
CREDENTIALS = {"AccessKeyId": "test", "SecretAccessKey": "dummy/secret", "Token": "dummy+token="}


class Metadata(BaseHTTPRequestHandler):
    def do_PUT(self):
        asked = self.path == "/latest/api/token"
        self.answer(
            200 if asked and self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400, "t0"
        )

    def do_GET(self):
        if not self.path.startswith("/latest/"):
            self.answer(*self.server.object(self))
        elif self.headers["X-aws-ec2-metadata-token"] != "t0":
            self.answer(401, "")
        else:
            text = {ROLES: "node", f"{ROLES}node": json.dumps(CREDENTIALS)}.get(self.path)
            self.answer(200 if text else 404, text or "")

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Metadata)
    server.object = lambda request: (200, Path(sys.argv[2]).read_text())
    server.serve_forever()
