"""Constructs a `StreamRunner` with the pipeline, the decoders and the replayer for a feed."""

import msgspec

from streamminer.model.settings import Settings
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.circuit_breaker import DecodeCircuitBreaker, FailureRate
from streamminer.runtime.dead_letter_replay import DeadLetterReplayer
from streamminer.runtime.feed import Feed
from streamminer.runtime.feed_decoder import FeedDecoder, GroupFeedDecoder
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.metrics import Metrics
from streamminer.runtime.pipeline import Pipeline, TopicPipeline
from streamminer.runtime.record_processor import RecordProcessor
from streamminer.runtime.stream_runner import StreamRunner
from streamminer.state.schema import FAILURE_RATE_KEY
from streamminer.state.store import CheckpointStore, GroupCheckpointStore
from streamminer_connectors.inference.pinned_catalogue import PinnedCatalogue
from streamminer_connectors.topic_selection import get_topic_settings
lazy from streamminer.runtime.join.pipeline import JoinPipeline
lazy from streamminer_connectors.joining.baskets import get_basket_settings


def create_stream_runner(
    settings: Settings,
    feed: Feed,
    store: CheckpointStore,
    assignment: Assignment,
    checkpoints: CheckpointManager,
    lifecycle: Lifecycle,
    metrics: Metrics,
    *,
    is_replayable: bool,
) -> StreamRunner:
    """`is_replayable` is False for a pipe."""
    has_offset = lifecycle.call_with_retry(store.has_committed_offset)
    is_join = feed.selection.lines_topic is not None
    # A join commits its rows before they give any sale, so it has circuit breakers of its own.
    breaker = DecodeCircuitBreaker(settings.service.failures, has_read_sale=has_offset or is_join)
    failure_rate = msgspec.json.decode(store.meta.get(FAILURE_RATE_KEY, b"{}"), type=FailureRate)

    def get_catalogue() -> PinnedCatalogue:
        return checkpoints.configuration.catalogue

    def create_processor(topic: str) -> RecordProcessor:
        decoder_settings = (
            get_basket_settings(settings) if is_join else get_topic_settings(settings, topic)
        )
        arguments = lifecycle, has_offset, feed.topics, topic, get_catalogue
        decoder = (
            GroupFeedDecoder(decoder_settings, store, *arguments)
            if isinstance(store, GroupCheckpointStore)
            else FeedDecoder(decoder_settings, store.meta, *arguments)
        )
        return RecordProcessor(
            settings.name, decoder, breaker, failure_rate, assignment, checkpoints, metrics
        )

    pipeline: Pipeline
    if is_join:
        pipeline = JoinPipeline(
            feed.topics,
            create_processor,
            settings,
            store,
            assignment,
            checkpoints,
            lifecycle,
            metrics,
        )
    else:
        pipeline = TopicPipeline(feed.topics, create_processor, assignment)
    for topic in feed.topics.names:
        pipeline.get_processor(topic)  # A corrupt stored schema fails now.
    replayer = DeadLetterReplayer(
        settings.service.dead_letters,
        feed.open_source if is_replayable else None,
        store.backend,
        pipeline,
        assignment,
        checkpoints,
        lifecycle,
    )
    return StreamRunner(store, assignment, checkpoints, breaker, pipeline, replayer, lifecycle)
