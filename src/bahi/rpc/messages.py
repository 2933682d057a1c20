"""Converts protobuf messages to the fields of the HTTP API's bodies, and its views back.

Names are the same on both sides, so `ledger.proto` alone says which fields gRPC has.
"""

import subprocess
import sys
from importlib.resources import files
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import UNSET, Raw, Struct

from bahi.api.decoding import parse_json
from bahi.domain.errors import invalid, invalid_field

Fields = dict[str, Any]

_JSON = "_json"
_TIMESTAMP = "google.protobuf.Timestamp"


def compile_service() -> ServiceDescriptor:
    """Compile `ledger.proto` at each start, so that no generated code can fall behind it."""
    protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"--proto_path={files('bahi.rpc')}"]
    compiled = subprocess.check_output(
        [*protoc, "--include_imports", "--descriptor_set_out=/dev/stdout", "ledger.proto"]
    )
    pool = DescriptorPool()
    for file in FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    service: ServiceDescriptor = pool.FindServiceByName("bahi.v1.Ledger")
    return service


def decode(raw: bytes, shape: Descriptor) -> Fields:
    """Return the fields of a message that are set, as they would be in JSON."""
    try:
        return _fields_of(GetMessageClass(shape).FromString(raw))
    except DecodeError:
        raise invalid(f"the message is not a {shape.name}") from None


def encode(view: Struct, shape: Descriptor) -> bytes:
    """Return a view as the bytes of a message."""
    return GetMessageClass(shape)(**_taken_from(view, shape)).SerializeToString()


def _fields_of(message: Message) -> Fields:
    # Protobuf would drop it, and with it whatever a newer client meant to insist on.
    if unknown := UnknownFieldSet(message):
        raise invalid(f"{message.DESCRIPTOR.name} has no field number {unknown[0].field_number}")
    return {
        field.name.removesuffix(_JSON): _plain(field, value)
        for field, value in message.ListFields()
    }


def _plain(field: FieldDescriptor, value: Any) -> object:
    if field.name.endswith(_JSON):
        return parse_json(value.encode(), field.name)
    if field.message_type is None:
        return list(value) if field.is_repeated else value
    if field.message_type.GetOptions().map_entry:
        return dict(value)
    if field.message_type.full_name == _TIMESTAMP:
        try:
            return value.ToJsonString()
        except ValueError:
            raise invalid_field(field.name, "is not a valid Timestamp") from None
    return list(map(_fields_of, value)) if field.is_repeated else _fields_of(value)


def _taken_from(view: Struct, shape: Descriptor) -> Fields:
    fields = {}
    for field in shape.fields:
        value = getattr(view, field.name.removesuffix(_JSON))
        if value is not None and value is not UNSET:
            fields[field.name] = _wired(field, value)
    return fields


def _wired(field: FieldDescriptor, value: Any) -> object:
    match value:
        case list():
            return [_wired(field, item) for item in value]
        case Struct() if field.message_type:
            return _taken_from(value, field.message_type)
        case Raw():
            text = bytes(value).decode()
            return None if text == "null" else text
        case int() if field.type == FieldDescriptor.TYPE_STRING:
            return str(value)  # An amount.
    return value
