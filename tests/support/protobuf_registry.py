"""A mock Schema Registry on loopback, which confluent-kafka's serializer can register with."""

import base64
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from google.protobuf.descriptor_pb2 import FileDescriptorProto


class MockRegistry(ThreadingHTTPServer):
    """Like Confluent's, it receives descriptors, and serves text unless `format=serialized`.

    `texts` has the source of each file, by name. A file that it lacks is served as a descriptor.
    """

    def __init__(self, texts):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.texts, self.schemas, self.is_down = dict(texts), [], False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register_schema(self, subject, schema):
        """Return the stored entry. Each subject has one version."""
        for entry in self.schemas:
            if (entry["subject"], entry["schema"]) == (subject, schema["schema"]):
                return entry
        schema_id = len(self.schemas) + 1
        identity = {"id": schema_id, "guid": str(uuid.UUID(int=schema_id)), "version": 1}
        self.schemas.append({"schemaType": "PROTOBUF", "subject": subject} | schema | identity)
        return self.schemas[-1]

    def find_schema(self, path):
        match = re.match(r"/(?:schemas/(id|guid)s|(subject)s)/([^/?]+)", path)
        key, value = match[1] or match[2], unquote(match[3])
        entry = next((entry for entry in self.schemas if str(entry[key]) == value), None)
        if entry is None or "format=serialized" in path or " " in entry["schema"]:
            return entry
        file_name = FileDescriptorProto.FromString(base64.b64decode(entry["schema"])).name
        return entry | {"schema": self.texts.get(file_name, entry["schema"])}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send_entry(self.server.find_schema(self.path))

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send_entry(self.server.register_schema(unquote(self.path.split("/")[2]), schema))

    def _send_entry(self, entry):
        self.send_response(503 if self.server.is_down else 200 if entry else 404)
        self.end_headers()
        body = entry or {"error_code": 40403, "message": "Schema not found"}
        self.wfile.write(b"" if self.server.is_down else json.dumps(body).encode())

    def log_message(self, *_):
        pass
