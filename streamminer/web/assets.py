"""The static files, and their bundles for a report."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

STATIC_DIRECTORY = Path(__file__).with_name("static")
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_IMPORT_PATTERN = re.compile(r'^import \{[^}]*\} from "\./(.+)";$', re.MULTILINE)


def _read_asset(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text(encoding="utf-8")


def bundle_stylesheets() -> str:
    """Concatenate the stylesheets that index.html links to, in that order."""
    return "\n".join(
        map(_read_asset, re.findall(r'href="static/(.+\.css)"', _read_asset("index.html")))
    )


def read_chart_library() -> str:
    """Return uPlot, with the notice that its licence requires in every copy."""
    return (
        f"/*\n{_read_asset('vendor/uPlot.LICENSE')}\n*/\n{_read_asset('vendor/uPlot.iife.min.js')}"
    )


def bundle_modules() -> str:
    """Concatenate the JavaScript modules in dependency order, without their imports.

    Top-level names must be unique across the modules, and no import may be renamed.
    """
    sources = {path.name: _read_asset(path.name) for path in sorted(STATIC_DIRECTORY.glob("*.js"))}
    sorter = TopologicalSorter(
        {name: _IMPORT_PATTERN.findall(source) for name, source in sources.items()}
    )
    return "\n".join(_IMPORT_PATTERN.sub("", sources[name]) for name in sorter.static_order())
