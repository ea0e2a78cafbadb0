"""An OAuth 2.0 token endpoint on loopback, which issues JWTs for the client credentials grant."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

CLIENT_SECRET = "hunter2 &:+é"
AUDIENCE, ISSUER = "kafka", "test-issuer"


def _encode_base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenServer(ThreadingHTTPServer):
    """Accepts any client id with CLIENT_SECRET. Set `response` to override (status, body)."""

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = certificate.create_server_context().wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}/token"
        self._key = rsa.generate_private_key(65537, 2048)
        self.reset()

    def reset(self):
        self.forms, self.lifetime, self.audience, self.response = [], 3600, AUDIENCE, None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def write_jwks(self, path):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256)
        key = {"kty": "RSA", "kid": "1", "alg": "RS256", "n": _encode_base64(modulus), "e": "AQAB"}
        path.write_text(json.dumps({"keys": [key]}))

    def issue_token(self, subject):
        now = int(time.time())
        claims = {"sub": subject, "aud": self.audience, "iss": ISSUER, "iat": now}
        parts = [{"alg": "RS256", "kid": "1"}, claims | {"exp": now + self.lifetime + 1}]
        signed = ".".join(_encode_base64(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), SHA256())
        return f"{signed}.{_encode_base64(signature)}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        server.forms.append(form)
        credentials = base64.b64decode(self.headers["authorization"].removeprefix("Basic "))
        client_id, secret = map(unquote_plus, credentials.decode().split(":"))
        if server.response:
            status, body = server.response
        elif secret == CLIENT_SECRET and form["grant_type"] == "client_credentials":
            token = server.issue_token(client_id)
            status, body = 200, json.dumps({"access_token": token, "expires_in": server.lifetime})
        else:
            status, body = 401, json.dumps({"error": "invalid_client", "error_description": secret})
        self.send_response(status)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
