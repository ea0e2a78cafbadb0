"""Turns the registry's Protobuf schemas, as source text or as descriptors, into descriptors."""

import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf import descriptor_pb2, descriptor_pool, message
from google.protobuf.descriptor import FileDescriptor

from streamminer.model.errors import Unavailable, import_optional
from streamminer_connectors.serialization.json import DecodeError

_COMPILER_TIMEOUT_SECONDS = 60
_SOURCE_NAME = "schema.proto"
_COMPILER_ERROR = re.compile(r"^\S+\.proto:(?!.*warning:).*", re.MULTILINE)
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/(\w+)\.proto")
_CONFLUENT_META = "confluent/meta.proto"
# Serializers register no reference to these files, because Confluent's registry has them built in.
_CONFLUENT_SOURCES = {
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
    _CONFLUENT_META: """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
}


def load_schema(sources: Sequence[tuple[str, str]]) -> FileDescriptor:
    """Return the last of the (import name, schema) `sources`, which are in dependency order.

    Raise `DecodeError` if one is invalid.
    """
    loader = _SchemaLoader()
    for name, source in sources:
        loader.add_file(name, source)
    pool = descriptor_pool.DescriptorPool()
    try:
        for file in loader.files.values():
            pool.AddSerializedFile(file.SerializeToString())
    except TypeError as error:
        raise _create_schema_error(error) from None
    descriptor: FileDescriptor = pool.FindFileByName(sources[-1][0])
    return descriptor


class _SchemaLoader:
    def __init__(self) -> None:
        self.files: dict[str, descriptor_pb2.FileDescriptorProto] = {}
        """Each file follows those that it imports."""

    def add_file(self, name: str, source: str) -> None:
        if name in self.files or self._add_google_file(name):
            return
        try:
            file = descriptor_pb2.FileDescriptorProto.FromString(b64decode(source, validate=True))
        except ValueError, message.DecodeError:
            file = self._compile_source(source)
        self._add_built_in_files(file.dependency)
        file.name = name
        self.files[name] = file

    def _add_built_in_files(self, names: Sequence[str]) -> None:
        for name in names:
            if not self._add_google_file(name) and name in _CONFLUENT_SOURCES:
                self.add_file(name, _CONFLUENT_SOURCES[name])

    def _add_google_file(self, name: str) -> bool:
        """Add the installed file `name`, if it is one of Google's common types."""
        if not (match := _GOOGLE_FILE.fullmatch(name)):
            return False
        import_optional(f"google.{match[1]}", "protobuf")
        try:
            descriptor = import_module(f"google.{match[1]}.{match[2]}_pb2").DESCRIPTOR
        except ImportError:
            return False
        file = descriptor_pb2.FileDescriptorProto.FromString(descriptor.serialized_pb)
        self._add_built_in_files(file.dependency)
        self.files.setdefault(name, file)
        return True

    def _compile_source(self, source: str) -> descriptor_pb2.FileDescriptorProto:
        """Run protoc. Imports are passed as descriptors, so no registered name becomes a path."""
        import_optional("grpc_tools", "protobuf")
        if "(confluent." in source and _CONFLUENT_META not in _IMPORT.findall(source):
            source += f'\nimport "{_CONFLUENT_META}";'
        self._add_built_in_files(_IMPORT.findall(source))
        imports = descriptor_pb2.FileDescriptorSet(file=self.files.values())
        command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", _SOURCE_NAME]
        command += ["--descriptor_set_in=imports.pb", "--descriptor_set_out=output.pb"]
        try:
            with TemporaryDirectory() as directory:
                Path(directory, _SOURCE_NAME).write_text(source, "utf-8")
                Path(directory, "imports.pb").write_bytes(imports.SerializeToString())
                result = subprocess.run(
                    command,
                    cwd=directory,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_COMPILER_TIMEOUT_SECONDS,
                    check=False,
                )
                output = b"" if result.returncode else Path(directory, "output.pb").read_bytes()
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unavailable(f"A Protobuf schema cannot be compiled now: {error}") from None
        error_text = result.stderr.decode(errors="replace")
        if result.returncode and (diagnostic := _COMPILER_ERROR.search(error_text)):
            raise _create_schema_error(diagnostic[0])
        if result.returncode:  # For example, it was killed.
            raise Unavailable(f"protoc failed with status {result.returncode}: {error_text[-200:]}")
        return descriptor_pb2.FileDescriptorSet.FromString(output).file[0]


def _create_schema_error(cause: object) -> DecodeError:
    first_line = str(cause).strip().partition("\n")[0][:300].rstrip(".")
    return DecodeError(f"is not a Protobuf schema ({first_line})", code="unusable_schema")
