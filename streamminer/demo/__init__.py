"""A sales simulator and an embedded broker, for trying streamminer without data or Kafka."""
