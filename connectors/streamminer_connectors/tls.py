"""TLS client contexts, for Kafka, the Schema Registry and HTTP subscribers."""

import os
import ssl

lazy import certifi


def create_tls_context(
    ca_file: str | None = None,
    certificate_file: str | None = None,
    key_file: str | None = None,
    key_password: str | None = None,
    *,
    ca_directory: str | None = None,
) -> ssl.SSLContext:
    """Return a context that verifies the server's certificate chain and host name.

    It trusts `ca_file` and `ca_directory`, or the system's store if both are None.
    `certificate_file` and `key_file` are the client's, for mutual TLS. Raises OSError if a file
    cannot be read or parsed.
    """
    context = ssl.create_default_context(cafile=ca_file, capath=ca_directory)
    # VERIFY_X509_STRICT requires extensions, such as keyUsage on a CA, that `openssl req -x509`
    # and keytool omit by default. curl and Java accept those certificates.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate_file:
        # With password=None, OpenSSL would prompt on the terminal for an encrypted key.
        context.load_cert_chain(certificate_file, key_file, key_password or "")
    return context


def create_https_context() -> ssl.SSLContext:
    """Return a context that trusts SSL_CERT_FILE, else SSL_CERT_DIR, else certifi's bundle."""
    if ca_file := os.environ.get("SSL_CERT_FILE"):
        return create_tls_context(ca_file)
    if ca_directory := os.environ.get("SSL_CERT_DIR"):
        return create_tls_context(ca_directory=ca_directory)
    return create_tls_context(certifi.where())
