"""Create kafka-python clients from a URL and options, and translate their errors."""

import logging
import re
import ssl
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka import errors as kafka_errors

from streamminer.model.errors import SettingsError, Unavailable, import_optional
from streamminer_connectors.kafka import authentication
from streamminer_connectors.kafka.authentication import CredentialsError, TokenProvider
from streamminer_connectors.kafka.compat import create_client
from streamminer_connectors.secrets import redact_url, resolve_secrets, split_scheme
from streamminer_connectors.tls import create_tls_context

# kafka-python logs each retry as an error, and logs passwords at DEBUG.
logging.getLogger("kafka").setLevel(logging.CRITICAL)

_HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"
_ADDRESS = re.compile(rf"(?P<hosts>{_HOST}(?:, ?{_HOST})*)/(?P<topic>[\w.-]{{1,249}})/?", re.ASCII)

_DEFAULT_OPTIONS = {
    "client_id": "streamminer",
    "bootstrap_timeout_ms": 5_000,
    "request_timeout_ms": 15_000,
    "reconnect_backoff_max_ms": 2_000,
    "metrics_enabled": False,
    "fetch_max_bytes": 16 << 20,
    "session_timeout_ms": 30_000,
    "heartbeat_interval_ms": 1_000,
    "max_block_ms": 5_000,
    "linger_ms": 20,
    "batch_size": 256 << 10,
}
_RESERVED_OPTIONS = {
    "acks",
    "allow_auto_create_topics",
    "auto_offset_reset",
    "bootstrap_servers",
    "enable_auto_commit",
    "enable_idempotence",
    "isolation_level",
    "kafka_client",
    "key_deserializer",
    "key_serializer",
    "max_poll_records",
    "partition_assignment_strategy",
    "partitioner",
    "retries",
    "sasl_oauth_token_provider",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}
"""Options that the delivery guarantees depend on, and that the user may not set."""
_LIBRARY_DEFAULTS = (
    KafkaConsumer.DEFAULT_CONFIG
    | KafkaProducer.DEFAULT_CONFIG
    | dict.fromkeys(authentication.OAUTH_OPTIONS)
)
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_MECHANISMS = (*_PASSWORD_MECHANISMS, "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM")
_SECRET_OPTIONS = ("sasl_plain_password", "ssl_password", "proxy_url", authentication.CLIENT_SECRET)


class TopicClientFactory:
    """Creates clients for the topic at `url`. The constructor validates `options` without I/O."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        scheme, address = split_scheme(url)
        match = _ADDRESS.fullmatch(address)
        if scheme != "kafka" or not match:
            raise SettingsError(
                f"{redact_url(url)} does not name a topic. Write "
                "kafka://HOST:PORT[,HOST:PORT]/TOPIC, "
                "and give any user name and password under [source.kafka]."
            )
        self.name: str = match["topic"]
        self.servers = [host.strip() for host in match["hosts"].split(",")]
        self._configured_options = options
        self._options = _resolve_options(options)
        self._connection_error: Exception | None = None
        uses_oauth = self.get_option("sasl_mechanism") == "OAUTHBEARER"
        self._token_provider = TokenProvider(self._options) if uses_oauth else None

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.name}"

    def get_option(self, name: str) -> Any:
        return self._options.get(name)

    def create_admin(self) -> Any:
        return self._create_client(KafkaAdminClient, allow_auto_create_topics=False)

    def create_consumer(self, **overrides: Any) -> Any:
        """Return a consumer with no topic creation, automatic commit or offset reset."""
        defaults = {
            "group_id": None,
            "group_instance_id": None,
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "isolation_level": "read_committed",
        }
        return self._create_client(
            KafkaConsumer, allow_auto_create_topics=False, **defaults | overrides
        )

    def create_producer(self) -> Any:
        return self._create_client(
            KafkaProducer, allow_auto_create_topics=True, enable_idempotence=True
        )

    def _create_client(
        self, client_class: Any, allow_auto_create_topics: bool, **overrides: Any
    ) -> Any:
        self._options = _resolve_options(
            self._configured_options
        )  # A secret's file may have been renewed.
        self._connection_error = None
        if self._token_provider:
            self._token_provider.options = self._options
            self._token_provider.token()  # Fail now, and not after bootstrap_timeout_ms.
            overrides["sasl_oauth_token_provider"] = self._token_provider
        elif self.get_option("sasl_mechanism") == "AWS_MSK_IAM":
            authentication.check_aws_credentials()
        config = {
            name: value
            for name, value in (_DEFAULT_OPTIONS | self._options | overrides).items()
            if name in client_class.DEFAULT_CONFIG
        }
        return create_client(
            client_class,
            config | {"bootstrap_servers": self.servers},
            allow_auto_create_topics=allow_auto_create_topics,
            on_connection_error=self._record_connection_error,
        )

    def _record_connection_error(self, error: Exception) -> None:
        """Keep the most specific cause: a later attempt may only time out."""
        if isinstance(error, kafka_errors.SaslAuthenticationFailedError) and self._token_provider:
            self._token_provider.discard_token()
        if self._connection_error is None or _rank_error(error) >= _rank_error(
            self._connection_error
        ):
            self._connection_error = error

    def describe_error(self, error: Exception) -> str:
        """Return a message that names the topic and the cause of `error`, with secrets masked."""
        if isinstance(error, kafka_errors.KafkaTimeoutError) and self._connection_error:
            error = self._connection_error
        detail = str(error) or type(error).__name__
        for name in _SECRET_OPTIONS:
            if secret := self._options.get(name):
                detail = detail.replace(secret, "…")
        if isinstance(error, kafka_errors.UnknownTopicOrPartitionError):
            return f"The topic {self} does not exist. Create it, or correct its name."
        if isinstance(error, kafka_errors.SaslAuthenticationFailedError):
            mechanism = self.get_option("sasl_mechanism")
            if mechanism in _PASSWORD_MECHANISMS:
                return f"{self} refused the user name or the password ({detail})."
            return f"{self} refused the {mechanism} credentials ({detail})."
        if isinstance(error, CredentialsError):
            return f"There are no credentials for {self}: {error.args[0]}."
        if isinstance(error, kafka_errors.UnsupportedSaslMechanismError):
            return f"{self} does not accept sasl_mechanism = {self.get_option('sasl_mechanism')}."
        if isinstance(error, kafka_errors.AuthorizationError):
            return f"This user is not allowed to use {self} ({detail}). See the cluster's ACLs."
        if isinstance(error, kafka_errors.NodeNotReadyError | kafka_errors.Cancelled):
            return f"The connection to {self} was lost."
        if isinstance(error, kafka_errors.RetriableError | OSError):
            return (
                f"{self} cannot be reached ({detail}). "
                "Check the address, and whether the broker requires TLS or SASL."
            )
        return f"{self} cannot be used ({detail})."

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise `Unavailable` for any `KafkaError` or `OSError` in the block."""
        try:
            yield
        except (kafka_errors.KafkaError, OSError) as error:
            raise Unavailable(self.describe_error(error)) from None


def _rank_error(error: Exception) -> int:
    """0 for a timeout, 1 for another transient error, 2 for a rejection."""
    if isinstance(error, kafka_errors.KafkaTimeoutError | kafka_errors.RequestTimedOutError):
        return 0
    return 1 if isinstance(error, kafka_errors.RetriableError | OSError) else 2


def _create_ssl_context(options: Mapping[str, Any]) -> ssl.SSLContext:
    try:
        context = create_tls_context(
            *map(options.get, ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_password"))
        )
        if crl_file := options.get("ssl_crlfile"):
            context.load_verify_locations(crl_file)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if ciphers := options.get("ssl_ciphers"):
            context.set_ciphers(ciphers)
    except OSError as error:
        names = ", ".join(name for name in options if name.startswith("ssl_"))
        raise SettingsError(f"Kafka's TLS options ({names}) cannot be used: {error}") from None
    context.check_hostname = options.get("ssl_check_hostname", True)
    return context


def _resolve_options(configured_options: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: _convert_option(name, value) for name, value in configured_options.items()}
    protocol = options.get("security_protocol", "PLAINTEXT")
    if protocol not in _PROTOCOLS:
        raise SettingsError(f"Kafka's security_protocol must be one of {', '.join(_PROTOCOLS)}.")
    for name, value in options.items():
        layer = name.partition("_")[0].upper()
        if layer in ("SSL", "SASL") and layer not in protocol:
            raise SettingsError(
                f"The Kafka option {name} has no effect with security_protocol = {protocol}. "
                "Set it to "
                f"{' or '.join(candidate for candidate in _PROTOCOLS if layer in candidate)}."
            )
        if name.endswith("file") and not Path(value).is_file():
            raise SettingsError(f"The Kafka option {name} names {value}, which is not a file.")
    if "SASL" in protocol:
        _check_sasl_options(options)
    if "SSL" in protocol and "ssl_context" not in options:
        options["ssl_context"] = _create_ssl_context(options)
    return options


def _check_sasl_options(options: Mapping[str, Any]) -> None:
    mechanism = options.get("sasl_mechanism")
    if mechanism not in _MECHANISMS:
        raise SettingsError(f"Kafka's sasl_mechanism must be one of {', '.join(_MECHANISMS)}.")
    credential_names = {"sasl_plain_username", "sasl_plain_password"}
    if mechanism in _PASSWORD_MECHANISMS and not credential_names <= options.keys():
        raise SettingsError(f"{mechanism} needs sasl_plain_username and sasl_plain_password.")
    if mechanism == "OAUTHBEARER":
        authentication.check_oauth_options(options)
    elif unused_names := sorted(options.keys() & authentication.OAUTH_OPTIONS):
        raise SettingsError(
            f"The Kafka option {unused_names[0]} needs sasl_mechanism = OAUTHBEARER."
        )
    if mechanism == "AWS_MSK_IAM":
        if options["security_protocol"] != "SASL_SSL":
            raise SettingsError("AWS_MSK_IAM needs security_protocol = SASL_SSL.")
        import_optional("botocore", "msk")
    if mechanism == "GSSAPI" and sys.platform != "win32":  # There kafka-python uses SSPI.
        import_optional("gssapi", "gssapi")


def _convert_option(name: str, value: Any) -> Any:
    """Convert `value` to the type of the option `name`. Errors omit it, as it may be a secret."""
    if name in _RESERVED_OPTIONS:
        raise SettingsError(f"streamminer sets the Kafka option {name} itself. Leave it out.")
    if name not in _LIBRARY_DEFAULTS:
        close_matches = get_close_matches(name, _LIBRARY_DEFAULTS.keys() - _RESERVED_OPTIONS, n=1)
        hint = f" Did you mean {close_matches[0]}?" if close_matches else ""
        raise SettingsError(f"kafka-python has no option {name}.{hint}")
    if isinstance(value, str):
        value = resolve_secrets(value)
    try:
        if name == "api_version":
            parts = value if isinstance(value, list | tuple) else str(value).split(".")
            return tuple(map(int, parts))
        if isinstance(_LIBRARY_DEFAULTS[name], bool):
            return {"true": True, "false": False}[str(value).lower()]
        if isinstance(_LIBRARY_DEFAULTS[name], int):
            return int(value)
    except KeyError, TypeError, ValueError:
        example = "2.8" if name == "api_version" else str(_LIBRARY_DEFAULTS[name]).lower()
        raise SettingsError(f"The Kafka option {name} takes a value such as {example}.") from None
    if name in ("security_protocol", "sasl_mechanism"):
        return str(value).upper()
    return str(value) if name.startswith(("sasl_", "ssl_", "group_", "client_")) else value
