"""Messages in the Schema Registry's wire format: a magic byte, a schema id, then the value."""

import io
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

import msgspec

from streamminer.model.errors import SettingsError, Unavailable, import_optional
from streamminer.model.settings.source import SourceSettings
from streamminer_connectors.secrets import resolve_secrets
from streamminer_connectors.serialization.json import DecodeError, check_depth, parse_json
from streamminer_connectors.serialization.logical_types import (
    ConversionPlan,
    apply_logical_types,
    build_avro_plan,
    build_json_schema_plan,
)
from streamminer_connectors.tls import create_tls_context
lazy from streamminer_connectors.scanning.avro_program import compile_avro
lazy from streamminer_connectors.scanning.formats import MessageFormat
lazy from streamminer_connectors.scanning.protobuf_program import compile_protobuf
lazy from streamminer_connectors.serialization.protobuf import ProtobufDeserializer

if TYPE_CHECKING:
    from streamminer_connectors.http_client import HttpClient

_PREFIX_SIZES = {0: 5, 1: 17}
"""By magic byte: 0 is followed by a 32-bit id, and 1 by a GUID."""
_MAX_CACHED_SCHEMAS = 1000
_MAX_RESPONSE_BYTES = 16 << 20
_TIMEOUT_SECONDS = 3.0
"""This also bounds how long a request can delay shutdown."""
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)
"""The registry's codes for an unknown subject, version and schema. Any other 404 indicates a wrong
URL, and must not reject the message."""


class _SchemaSource(NamedTuple):
    name: str
    """The name by which another schema refers to it."""
    path: str
    """Its path in the registry's API."""
    text: str


class _Schema(NamedTuple):
    deserialize: Callable[[bytes], Any]
    get_format: Callable[[bytes, bytes], MessageFormat]
    """Takes the prefix of a message, up to its schema id, and the rest."""


def is_framed(value: bytes) -> bool:
    return bool(value) and len(value) >= _PREFIX_SIZES.get(value[0], len(value) + 1)


def add_schema_prefix(value: bytes, schema_id: bytes) -> bytes:
    """Return `value` framed with the header `schema_id`, which may end in message indexes."""
    if not is_framed(schema_id):
        raise DecodeError(
            f"its schema id header, 0x{schema_id[:20].hex()}, is no id or GUID",
            code="invalid_schema_id",
        )
    return schema_id + value


def _split_prefix(value: bytes) -> tuple[bytes, bytes]:
    return value[: _PREFIX_SIZES[value[0]]], value[_PREFIX_SIZES[value[0]] :]


def _get_schema_id(prefix: bytes) -> int | UUID:
    return UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:])


def _wrap_protobuf(deserializer: ProtobufDeserializer) -> _Schema:
    compile_type = cache(
        partial(compile_protobuf, get_converter=deserializer.create_value_converter)
    )

    def get_format(prefix: bytes, body: bytes) -> MessageFormat:
        message_class, size = deserializer.select_class(body)
        return MessageFormat(
            "binary", prefix + body[:size], None, compile_type(message_class.DESCRIPTOR)
        )

    return _Schema(deserializer.deserialize, get_format)


class SchemaRegistry:
    """Decodes framed messages, and fetches each schema once."""

    def __init__(self, source: SourceSettings) -> None:
        self._settings = source
        self._client: HttpClient | None = None
        self._host = ""
        self._schemas: dict[int | UUID, _Schema] = {}
        self._schema_errors: dict[int | UUID, str] = {}

    def decode(self, value: bytes) -> Any:
        """Raise `DecodeError` for an invalid `value`, and `Unavailable` if a request fails."""
        prefix, body = _split_prefix(value)
        if not self._settings.registry:
            if body.startswith((b'{"', b"{\n", b"[{")):
                return parse_json(body)
            raise DecodeError(
                "it is not JSON, and may be Avro or Protobuf with the schema id "
                f"{_get_schema_id(prefix)}: set source.registry to the address of the Schema "
                "Registry",
                code="registry_not_configured",
            )
        return self._get_schema(prefix).deserialize(body)

    def get_format(self, value: bytes) -> MessageFormat:
        """Return the format of the messages with the schema of `value`. Raises as `decode` does."""
        prefix, body = _split_prefix(value)
        return self._get_schema(prefix).get_format(prefix, body)

    def _get_schema(self, prefix: bytes) -> _Schema:
        schema_id = _get_schema_id(prefix)
        if schema_id not in self._schemas and schema_id not in self._schema_errors:
            if len(self._schemas) >= _MAX_CACHED_SCHEMAS:
                self._schemas.clear()
            try:
                self._schemas[schema_id] = self._load_schema(schema_id)
            except DecodeError as cause:
                self._schema_errors[schema_id] = f"its schema, number {schema_id}, {cause}"
        if schema_id in self._schema_errors:
            raise DecodeError(self._schema_errors[schema_id], code="unusable_schema")
        return self._schemas[schema_id]

    def clear_schema_errors(self) -> None:
        """Allow failed schemas to be fetched again: they may have been registered since."""
        self._schema_errors.clear()

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def _load_schema(self, schema_id: int | UUID) -> _Schema:
        path = f"schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}"
        schema_response = self._fetch_schema(path)
        schema_type = schema_response.get("schemaType") or "AVRO"
        if schema_type == "PROTOBUF":
            return _wrap_protobuf(
                self._create_protobuf_deserializer(schema_id, path, schema_response)
            )
        if schema_type not in ("AVRO", "JSON"):
            raise DecodeError(
                f"is {schema_type}; only Avro, Protobuf and JSON Schema can be read",
                code="unusable_schema",
            )
        if schema_type == "JSON":
            try:
                plan = build_json_schema_plan(parse_json(schema_response["schema"]))
            except DecodeError, TypeError, AttributeError:
                raise DecodeError("is not a JSON Schema", code="unusable_schema") from None
            return _Schema(
                lambda body: apply_logical_types(plan, parse_json(body)),
                lambda prefix, _: MessageFormat("json", prefix, plan),
            )

        fastavro = import_optional("fastavro", "avro")
        named_schemas: dict[str, Any] = {}
        plans: dict[str, ConversionPlan] = {}
        sources = self._list_sources(str(schema_id), path, schema_response, set())
        try:
            for source in sources:
                raw_schema = msgspec.json.decode(source.text)
                schema = fastavro.parse_schema(raw_schema, named_schemas)
                plan = build_avro_plan(raw_schema, plans)
        except Exception as error:  # fastavro raises a dozen kinds, with no common base.
            raise DecodeError(f"is not an Avro schema ({error})", code="unusable_schema") from None

        def deserialize_avro(body: bytes) -> Any:
            stream = io.BytesIO(body)
            try:
                record = fastavro.schemaless_reader(stream, schema)
            except Exception:
                raise DecodeError(
                    f"it does not fit its Avro schema, number {schema_id}", code="invalid_avro"
                ) from None
            if stream.tell() != len(body):
                raise DecodeError(
                    f"it is longer than its Avro schema, number {schema_id}, allows",
                    code="invalid_avro",
                )
            check_depth(record)
            return apply_logical_types(plan, record)

        get_program = cache(lambda: compile_avro(schema, named_schemas))
        return _Schema(
            deserialize_avro, lambda prefix, _: MessageFormat("binary", prefix, plan, get_program())
        )

    def _create_protobuf_deserializer(
        self, schema_id: int | UUID, path: str, schema_response: dict[str, Any]
    ) -> ProtobufDeserializer:
        """Compile the schemas' texts, or else have the registry compile them.

        Not every registry has `format=serialized`, and some accept texts that protoc rejects.
        """
        import_optional("google.protobuf", "protobuf")
        sources = self._list_sources(f"schema-{schema_id}.proto", path, schema_response, set())
        try:
            return ProtobufDeserializer([(s.name, s.text) for s in sources], schema_id)
        except DecodeError as cause:
            try:
                descriptors = [(s.name, self._fetch_descriptor(s.path)) for s in sources]
            except Unavailable as error:
                raise Unavailable(
                    f"{error} It was asked for schema {schema_id} as a descriptor, "
                    f"because the text {cause}."
                ) from None
            return ProtobufDeserializer(descriptors, schema_id)

    def _fetch_descriptor(self, path: str) -> str:
        separator = "&" if "?" in path else "?"
        return str(self._fetch_schema(f"{path}{separator}format=serialized")["schema"])

    def _list_sources(
        self, name: str, path: str, schema_response: dict[str, Any], visited_paths: set[str]
    ) -> list[_SchemaSource]:
        """Return the referenced schemas in dependency order, then that of `schema_response`."""
        sources = []
        for reference in schema_response.get("references") or ():
            subject, version = quote(reference["subject"], safe=""), reference["version"]
            reference_path = f"subjects/{subject}/versions/{version}?deleted=true"
            if reference_path not in visited_paths:
                visited_paths.add(reference_path)
                response = self._fetch_schema(reference_path)
                sources += self._list_sources(
                    reference["name"], reference_path, response, visited_paths
                )
        return [*sources, _SchemaSource(name, path, schema_response["schema"])]

    def _fetch_schema(self, path: str) -> dict[str, Any]:
        import httpx

        client = self._client = self._client or self._create_client()
        name = f"The Schema Registry at {self._host}"
        try:
            response = client.send_request("GET", path)
        except httpx.HTTPError as error:
            # Only a failure to connect is quoted: the others may repeat a header.
            cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise Unavailable(f"{name} cannot be reached ({cause}).") from None
        try:
            schema_response = dict(msgspec.json.decode(response.body or b""))
        except ValueError, TypeError:
            schema_response = {}
        if response.status_code == 200 and isinstance(schema_response.get("schema"), str):
            return schema_response
        if (
            response.status_code == 404
            and schema_response.get("error_code") in _NOT_FOUND_ERROR_CODES
        ):
            raise DecodeError("is not in the Schema Registry", code="unusable_schema")
        if response.status_code in (401, 403):
            raise Unavailable(
                f"{name} refused access (HTTP {response.status_code}). "
                "Check the user and password in source.registry, or source.registry_token."
            )
        hint = "" if response.status_code >= 429 else " Check source.registry."
        raise Unavailable(f"{name} answered HTTP {response.status_code}, with no schema.{hint}")

    def _create_client(self) -> HttpClient:
        import httpx

        from streamminer_connectors.http_client import HttpClient

        source = self._settings
        try:
            url = httpx.URL(resolve_secrets(source.registry or ""))
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise SettingsError(
                "source.registry is not an http:// or https:// address. "
                "In a password, write / as %2F, # as %23 and ? as %3F."
            )
        try:
            context = create_tls_context(
                source.registry_ca, source.registry_cert, source.registry_key
            )
        except OSError as error:
            raise SettingsError(
                f"source.registry_ca, registry_cert or registry_key cannot be used: {error}"
            ) from None
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if source.registry_token:
            headers["Authorization"] = f"Bearer {resolve_secrets(source.registry_token)}"
        self._host = url.netloc.decode()
        # httpx logs each URL, so the password is passed separately.
        return HttpClient(
            _TIMEOUT_SECONDS,
            _MAX_RESPONSE_BYTES,
            base_url=url.copy_with(username=None, password=None, userinfo=b""),
            auth=(url.username, url.password) if url.username else None,
            headers=headers,
            verify=context,
        )
