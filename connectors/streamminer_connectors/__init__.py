"""Sources, readers and sinks. They know the model, and nothing of the engine."""
