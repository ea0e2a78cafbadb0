"""The uses of kafka-python's private internals, and the workarounds for its defects.

pyproject.toml pins kafka-python to one minor version because of this module and `fetcher`.
tests/connectors/kafka/test_compat.py checks each assumption that it makes.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import cramjam
from kafka import codec
from kafka import errors as kafka_errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.net.selector import NetworkSelector
from kafka.partitioner import murmur2
from kafka.protocol.api_key import ApiKey
from kafka.protocol.consumer import OffsetForLeaderEpochRequest
from kafka.record import default_records, legacy_records
from kafka.structs import MemberState

from streamminer_connectors.kafka.fetcher import PartitionRecords

COOPERATIVE_ASSIGNMENT_STRATEGY = [CooperativeStickyAssignor]
_MAX_API_VERSIONS = {
    ApiKey.ApiVersions: 2,
    ApiKey.JoinGroup: 5,
    ApiKey.SyncGroup: 3,
    ApiKey.Heartbeat: 3,
    ApiKey.LeaveGroup: 2,
    ApiKey.OffsetCommit: 7,
}
"""The versions of Kafka 2.3, which Kafka 4 still accepts. The demo's mock cluster needs them."""


class BaseTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """The base class that `sasl_oauth_token_provider` must have."""


@lru_cache(maxsize=1 << 14)
def hash_record_key(key: bytes) -> int:
    """Hash `key` as Kafka's Java client does, so that both choose the same partition."""
    return int(murmur2(key)) & 0x7FFFFFFF


def get_stable_generation(consumer: Any) -> int | None:
    """Return the generation id of the consumer's group, or None during a rebalance."""
    group = consumer.group_metadata()
    return group.generation_id if group.state == MemberState.STABLE else None


def create_client(
    client_class: Any,
    config: Mapping[str, Any],
    *,
    allow_auto_create_topics: bool,
    on_connection_error: Callable[[Exception], None],
) -> Any:
    """Construct a consumer, producer or admin client.

    `on_connection_error` gets the cause of each failed bootstrap connection, which the client
    itself reports only as a timeout.
    """
    networks = []

    def create_network(**network_config: Any) -> Any:
        selector = NetworkSelector(**network_config)
        manager = _ConnectionManager(selector, **network_config)
        manager.on_connection_error = on_connection_error
        # kafka-python 3.0.13 accepts this option, but does not pass it to the metadata cache.
        manager.cluster.config["allow_auto_create_topics"] = allow_auto_create_topics
        networks.append(KafkaNetClient(selector, manager))
        return networks[0]

    try:
        client = client_class(kafka_client=create_network, **config)
    except BaseException:
        for network in networks:  # A client that fails to start leaves its I/O thread running.
            network.close()
        raise
    if hasattr(client, "_fetcher"):
        client._fetcher.PartitionRecords = PartitionRecords
    return client


def abort_producer(producer: Any) -> None:
    """Close `producer` and discard its unacknowledged records.

    `KafkaProducer.close` raises if there are any, and leaves the sender to deliver them later.
    """
    producer._sender.force_close()
    producer._sender.join(0.5)
    with suppress(kafka_errors.KafkaTimeoutError):
        producer.close(timeout=0)


def set_unknown_topic_callback(consumer: Any, callback: Callable[[], None]) -> None:
    """Call `callback` within `consumer.poll` when a fetch finds that its topic has been deleted.

    kafka-python retries silently, and then reads a recreated topic from the former offsets.
    """
    parse = consumer._fetcher._parse_fetched_data

    def check_and_parse(fetch: Any) -> Any:
        if fetch.partition_data.error_code == kafka_errors.UnknownTopicOrPartitionError.errno:
            callback()
        return parse(fetch)

    consumer._fetcher._parse_fetched_data = check_and_parse


async def sleep_on_event_loop(consumer: Any, seconds: float) -> None:
    """Sleep in a rebalance listener without blocking the heartbeats, which share its loop."""
    await consumer._net.sleep(seconds)


def request_epoch_end(
    admin: Any, leader_id: int, topic: str, partition: int, current_epoch: int, epoch: int
) -> tuple[int, int]:
    """Send OffsetForLeaderEpoch (KIP-320), for which kafka-python has no public method.

    Returns the latest leader epoch up to `epoch` that the leader's log has, and its end offset.
    Both are -1 if the broker cannot tell.
    """
    query = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition(
        partition=partition, current_leader_epoch=current_epoch, leader_epoch=epoch
    )
    request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(topic, [query])])

    async def send_request() -> Any:
        return await admin._manager.send(request, node_id=leader_id)

    try:
        result = admin._manager.run(send_request).topics[0].partitions[0]
    except kafka_errors.IncompatibleBrokerVersion:
        return -1, -1
    if result.error_code:
        raise kafka_errors.for_code(result.error_code)(topic)
    return result.leader_epoch, result.end_offset


class _ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    _login_error: Exception | None = None

    def get_connection(self, node_id: object, *args: Any, **options: Any) -> Any:
        if error := self._login_error:  # kafka-python would retry it until the bootstrap timeout.
            self._login_error = None
            raise error
        connection = super().get_connection(node_id, *args, **options)
        if self.cluster.is_bootstrap(node_id):
            connection.init_future.add_errback(self._record_bootstrap_error)
            connection._api_versions_idx = _MAX_API_VERSIONS[ApiKey.ApiVersions]
        return connection

    def _record_bootstrap_error(self, error: Exception) -> None:
        self.on_connection_error(error)
        if isinstance(error, kafka_errors.SaslAuthenticationFailedError):
            self._login_error = error

    def send(self, request: Any, *args: Any, **options: Any) -> Any:
        if limit := _MAX_API_VERSIONS.get(ApiKey(request.API_KEY)):
            request._max_version = min(request._max_version or limit, limit)
        return super().send(request, *args, **options)

    async def _build_transport(self, *args: Any, **options: Any) -> Any:
        transport = await super()._build_transport(*args, **options)
        deliver_data_before_error(transport)
        return transport


def deliver_data_before_error(transport: Any) -> None:
    """Make `transport` pass on the bytes that it reads together with an end of file.

    A broker closes the connection right after it sends an authentication error, and kafka-python
    would discard that response. The closed socket stays readable, so the next read fails.
    """
    receive = transport._sock_recv

    def receive_data_first() -> tuple[bytes, Exception | None]:
        data, error = receive()
        return data, None if data else error

    transport._sock_recv = receive_data_first


def _compress_lz4(data: bytes) -> bytes:
    compressor = cramjam.lz4.Compressor(level=0, block_linked=False)  # Kafka rejects linked blocks.
    compressor.compress(data)
    return bytes(compressor.finish())


def _install_codecs() -> None:
    """Give kafka-python cramjam's LZ4 and Zstandard. Its own choice, `lz4`, may have no wheel."""
    codec.lz4 = codec.lz4 or cramjam.lz4  # `has_lz4` and `has_zstd` test these two.
    codec.zstd = codec.zstd or cramjam.zstd
    for module in (codec, default_records, legacy_records):
        module.lz4_encode = _compress_lz4
        module.lz4_decode = lambda data: bytes(cramjam.lz4.decompress(data))
    for module in (codec, default_records):
        module.zstd_encode = lambda data: bytes(cramjam.zstd.compress(data, level=3))
        module.zstd_decode = lambda data: bytes(cramjam.zstd.decompress(data))


_install_codecs()
