"""Coverage-guided fuzzing of the decoders, with atheris."""
