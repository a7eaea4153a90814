"""Between a scenario's JSON values and the Python client's schemas."""

from collections.abc import Callable
from typing import Any

from google.protobuf.duration_pb2 import Duration
from pulsar import schema as schemas

FIELDS = {"string": schemas.String, "int": schemas.Integer}


class Codec:
    def __init__(self, spec: dict[str, Any] | None) -> None:
        self.encode: Callable[[Any], Any] = lambda value: value
        self.decode: Callable[[Any], Any] = lambda value: value
        match spec:
            case None:
                self.schema = schemas.BytesSchema()
                self.encode, self.decode = str.encode, bytes.decode
            case {"type": "STRING"}:
                self.schema = schemas.StringSchema()
            case {"type": "AVRO", "definition": definition}:
                self.schema = schemas.AvroSchema(None, definition)
            case {"type": "JSON", "definition": definition}:
                fields = {field["name"]: FIELDS[field["type"]](required=True) for field in definition["fields"]}
                record = type(definition["name"], (schemas.Record,), dict(fields))
                self.schema = schemas.JsonSchema(record)
                self.encode = lambda value: record(**value)
                self.decode = lambda value: {name: getattr(value, name) for name in fields}
            case {"type": "PROTOBUF_NATIVE"}:
                self.schema = schemas.ProtobufNativeSchema(Duration)
                self.encode = lambda seconds: Duration(seconds=seconds)
                self.decode = lambda duration: duration.seconds
            case _:
                raise ValueError(f"no codec for {spec}")
