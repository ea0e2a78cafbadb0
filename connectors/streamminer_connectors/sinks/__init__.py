"""Sinks other than Kafka: standard output, files, webhooks, Alertmanager and Apprise."""
