"""Converts sales and processing times to events. It does no I/O, and never reads the wall clock."""

lazy from streamminer.engine.bin_closing import BinCloseResult
lazy from streamminer.engine.engine import Engine, FileProgress, StateBlob
lazy from streamminer.engine.immutable_settings import get_immutable_settings
lazy from streamminer.engine.replay import ReplayListener, replay_files
lazy from streamminer.windowing.watermark import ProcessingTime

__all__ = [
    "BinCloseResult",
    "Engine",
    "FileProgress",
    "ProcessingTime",
    "ReplayListener",
    "StateBlob",
    "get_immutable_settings",
    "replay_files",
]
