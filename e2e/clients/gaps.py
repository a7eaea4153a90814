"""What each client library lacks. A scenario that needs one of these is skipped for it, and the run says so."""

CPP = ("python", "node")

GAPS: dict[str, tuple[str, ...]] = {
    "ack receipts": CPP,
    # It takes the refusal to be temporary, and tries until it times out.
    "an error for a terminated topic": ("node",),
    "an inclusive start id": ("node",),
    "chunks on Shared subscriptions": ("java2",),
    "consumer priorities": CPP,
    "decoding by the writer's schema": ("node",),
    "decoding without a schema of its own": CPP,
    "ExclusiveWithFencing": ("java2",),
    "key-value schemas": CPP,
    "numeric and boolean codecs": CPP,
    "Protobuf schemas of the Avro kind": CPP,
    "ProtobufNative schemas": ("node",),
    "redelivery of everything unacknowledged": ("node",),
    "retry topics": CPP,
    # It hands the application each placeholder as an empty message with no key.
    "skipping of what compaction removed from a batch": CPP,
    "table views": ("node",),
    # It tells the broker only the first.
    "the highest sequence id of a batch": CPP,
    "the last message id": ("node",),
    "the last sequence id": ("node",),
    "transactions": CPP,
}
