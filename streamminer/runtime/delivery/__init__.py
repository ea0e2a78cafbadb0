"""From the outbox to the sinks. Each subscriber has its own cursor and its own thread."""
