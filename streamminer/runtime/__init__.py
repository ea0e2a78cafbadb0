"""The service: polls a source, feeds the engine, commits checkpoints and delivers events."""
