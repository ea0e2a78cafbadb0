"""A TLS and AWS_MSK_IAM proxy in front of a broker. It records and accepts each login."""

import json
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import suppress

import trustme
from kafka.protocol.metadata import ApiVersionsResponse

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
METADATA, FIND_COORDINATOR = 3, 10
MECHANISM = b"AWS_MSK_IAM"


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker, directory):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker_port, self.port = broker.cluster.nodes[1].port, self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.logins = []
        self.ca = str(directory / "ca.pem")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self.tls)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def _read_frame(file):
    (size,) = struct.unpack(">i", file.read(4))
    return file.read(size)


def _encode_frame(data):
    return struct.pack(">i", len(data)) + data


class _Connection(socketserver.BaseRequestHandler):
    is_authenticated = False

    def handle(self):
        with (
            suppress(OSError, struct.error),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.broker_port)) as self.broker,
        ):
            requests, self.responses = client.makefile("rb"), self.broker.makefile("rb")
            while response := self._build_response(_read_frame(requests)):
                client.sendall(_encode_frame(response))

    def _build_response(self, request):
        api, version = struct.unpack_from(">hh", request)
        correlation = request[4:8]
        if api == SASL_HANDSHAKE:
            return correlation + struct.pack(">hih", 0, 1, len(MECHANISM)) + MECHANISM
        if api == SASL_AUTHENTICATE:
            self.server.logins.append(json.loads(request[request.rindex(b"{") :]))
            self.is_authenticated = True
            return (
                correlation
                + struct.pack(">hh", 0, -1)
                + _encode_frame(b'{"version": "2020_10_22"}')
            )
        if api != API_VERSIONS and not self.is_authenticated:
            return None
        self.broker.sendall(_encode_frame(request))
        response = _read_frame(self.responses)
        if api == API_VERSIONS and response[4:6] == b"\0\0":
            return correlation + _add_sasl_versions(response[4:], version)
        if api in (METADATA, FIND_COORDINATOR):
            broker_value, gateway_value = (
                b"127.0.0.1" + struct.pack(">i", port)
                for port in (self.server.broker_port, self.server.port)
            )
            return response.replace(broker_value, gateway_value)
        return response


def _add_sasl_versions(body, version):
    max_versions = {SASL_HANDSHAKE: 1, SASL_AUTHENTICATE: 0}
    broker_value = ApiVersionsResponse.decode(body, version=version).api_keys
    keys = [entry for entry in broker_value if entry.api_key not in max_versions] + [
        ApiVersionsResponse.ApiVersion(api_key=key, min_version=0, max_version=max_version)
        for key, max_version in max_versions.items()
    ]
    return bytes(ApiVersionsResponse(api_keys=keys, version=version).encode())
