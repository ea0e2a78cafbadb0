"""Decide which findings are significant enough to notify a person, and write the alert text."""

lazy from streamminer.alerts.context import AlertContext, AlertEvent, OmittedItems
lazy from streamminer.alerts.manager import AlertManager

__all__ = ["AlertContext", "AlertEvent", "AlertManager", "OmittedItems"]
