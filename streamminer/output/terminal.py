"""Format events as terminal lines."""

from collections.abc import Callable, Mapping
from typing import Any

from click import style

from streamminer.model.batch import DEFAULT_STREAM
from streamminer.model.events import Event
from streamminer.output.text import (
    escape_control_characters,
    format_amount,
    format_count,
    format_end_time,
    format_interval,
    format_item_names,
    format_sparkline,
)

EventFields = Mapping[str, Any]
ARROWS = {"rising": "▲", "falling": "▼", "onshelf": "◆", "flat": "■"}
COLOURS = {"rising": "green", "falling": "red", "onshelf": "cyan", "flat": "yellow"}


def format_event_line(event: Event, *, colour: bool = False) -> str:
    """Return `event` as one line with no newline. It has escape codes only if `colour` is set."""
    return "  ".join(format_event_parts(event, colour=colour))


def format_event_parts(
    event: Event, *, colour: bool = False, stream_width: int = 0
) -> tuple[str, str]:
    """Return the line of `event` in two parts: its time, stream and label, and its details."""

    def apply_style(text: str, **attributes: Any) -> str:
        return style(text, **attributes) if colour else text

    data = event.data
    end_time = (
        data["raised"] if event.kind == "alert.raised" else data.get("end", event.time or None)
    )
    parts = [] if end_time is None else [apply_style(format_end_time(end_time), dim=True)]
    if event.subject != DEFAULT_STREAM:
        parts.append(escape_control_characters(event.subject).ljust(stream_width))
    label, *details = _describe_event(event.kind, data, apply_style)
    return "  ".join([*parts, label]), "  ".join(details)


def _describe_event(kind: str, data: EventFields, apply_style: Callable[..., str]) -> list[str]:
    def format_label(text: str, **attributes: Any) -> str:
        return apply_style(text.ljust(10), **attributes)

    match kind:
        case "trend.started":
            direction = data["direction"]
            return [
                format_label(f"{ARROWS[direction]} {direction}", fg=COLOURS[direction]),
                apply_style(format_sparkline(data["bins"]), fg=COLOURS[direction]),
                format_item_names(data),
                apply_style(_format_trend_figures(data), dim=True),
            ]
        case "trend.ended":
            interval = f"{data['direction']} {format_interval(data['start'], data['end'])}"
            text = f"{format_item_names(data)}  {interval}, {_format_trend_figures(data)}"
            return [format_label("· ended", dim=True), apply_style(text, dim=True)]
        case "onshelf.entered":
            return [
                format_label(f"{ARROWS['onshelf']} on shelf", fg=COLOURS["onshelf"]),
                format_item_names(data),
                apply_style(_format_onshelf_figures(data), dim=True),
            ]
        case "onshelf.left":
            text = f"{format_item_names(data)}  {_format_onshelf_figures(data)}"
            return [format_label("· left", dim=True), apply_style(text, dim=True)]
        case "window.closed":
            text = f"{format_count(data['baskets'], 'basket')}, {format_amount(data['utility'])}"
            text += f" {data.get('measure', 'utility')}"
            text += ", incomplete" if data.get("incomplete") else ""
            return [format_label("■ closed", bold=True), text]
        case "alert.raised":
            direction = data["kind"]
            heading = format_label(
                f"{ARROWS[direction]} ALERT", fg=COLOURS[direction], bold=True, reverse=True
            )
            return [heading, apply_style(_format_text(data), bold=True)]
        case "alert.resolved":
            return [format_label("✓ resolved", fg="blue"), _format_text(data)]
    return [format_label("! feed", fg="yellow"), _format_text(data)]


def _format_text(data: EventFields) -> str:
    """Return the event's text without the stream prefix, since the line has a stream column."""
    return escape_control_characters(data["text"].removeprefix(f"{data['stream']}: "))


def _format_trend_figures(data: EventFields) -> str:
    slope, utility = format_amount(data["slope"], signed=True), format_amount(data["utility"])
    return f"{slope} a bin, {utility} in {format_count(data['baskets'], 'basket')}"


def _format_onshelf_figures(data: EventFields) -> str:
    return (
        f"{data['share']:.2%} of {format_count(data['periods'], 'period')}, "
        f"{format_amount(data['utility'])} in {format_count(data['baskets'], 'basket')}"
    )
