"""The dashboard, its HTTP API, the metrics and probes, and the HTML report."""

lazy from streamminer.web.report import write_report

__all__ = ["write_report"]
