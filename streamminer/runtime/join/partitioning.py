"""The error for a group whose two topics are not co-partitioned."""

from streamminer.model.errors import InputError


def create_partitioning_error(evidence: str) -> InputError:
    return InputError(
        f"A group can join only topics that are co-partitioned by store, but {evidence}. "
        "Let one process read every partition, with --set service.group=false. Or give both "
        "topics the same number of partitions, and send all of a store's headers and lines to one "
        "partition number: in Debezium, with the transformation "
        "io.debezium.transforms.partitions.PartitionRouting and "
        "partition.payload.fields=change.STORE_COLUMN."
    )
