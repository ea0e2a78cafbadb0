"""The bare poll loop of the ingest suite. It runs in its own process without streamminer."""

import sys


def run_poll_loop(address: str, topic: str, count: str) -> None:
    """Fetch every record and do nothing with it."""
    from kafka import KafkaConsumer, TopicPartition

    consumer = KafkaConsumer(
        bootstrap_servers=address, auto_offset_reset="earliest", enable_auto_commit=False
    )
    consumer.assign([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
    remaining_count = int(count)
    while remaining_count > 0:
        remaining_count -= sum(map(len, consumer.poll(1000, 5000).values()))
    consumer.close()


if __name__ == "__main__":
    run_poll_loop(*sys.argv[1:])
