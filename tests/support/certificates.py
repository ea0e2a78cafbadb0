"""A private CA and its certificates, made by plain `openssl` commands with no keyUsage."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")


class Certificate(NamedTuple):
    certificate_file: Path
    key_file: Path

    def create_server_context(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self)
        return context


def _run_openssl(*arguments, stdin=None):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


class PrivateCA:
    def __init__(self, directory, name="ca"):
        self._directory = directory
        self.file, self._key_file = directory / f"{name}.pem", directory / f"{name}.key"
        files = ["-keyout", self._key_file, "-out", self.file]
        _run_openssl("req", "-x509", *_NEW_KEY, "-subj", f"/CN={name}", *files)

    def issue_certificate(self, name, alternative_name="IP:127.0.0.1"):
        issued = Certificate(self._directory / f"{name}.pem", self._directory / f"{name}.key")
        request = _run_openssl("req", *_NEW_KEY, "-subj", f"/CN={name}", "-keyout", issued.key_file)
        extensions = self._directory / f"{name}.ext"
        extensions.write_text(f"subjectAltName={alternative_name}\n")
        signer = ["-CA", self.file, "-CAkey", self._key_file, "-CAcreateserial"]
        files = ["-extfile", extensions, "-out", issued.certificate_file]
        _run_openssl("x509", "-req", *signer, *files, stdin=request)
        return issued
