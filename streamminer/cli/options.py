"""Options that several commands share.

They are not passed to the command's function. They are stored in click's context, where
`read_settings` finds them.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

lazy from streamminer.model.settings import Settings
lazy from streamminer.model.settings.load import load_settings, split_assignment

_FILE_KEY = "streamminer.file"
_ASSIGNMENTS_KEY = "streamminer.assignments"
_OVERRIDES_KEY = "streamminer.overrides"
_PAPER_KEY = "streamminer.paper"
_CHAIN_KEY = "streamminer.chain"

type _Decorator = Callable[[Any], Any]


class ThresholdParamType(click.ParamType):  # type: ignore[type-arg]
    """A number, "auto", or for --min-share a percentage."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if value.endswith("%") and param and param.name == "min_share":
                return float(f"{value[:-1]}e-2")
            return value if value == "auto" else float(value)
        except ValueError:
            self.fail(f"{value!r} is not a number; write one such as 1500 or 0.01", param, ctx)


class SettingOption(click.Option):
    """An option that overrides the setting `setting_key`."""

    def __init__(self, flags: Sequence[str], *, setting_key: str, **attributes: Any) -> None:
        super().__init__(flags, expose_value=False, callback=self._store_value, **attributes)
        self.setting_key = setting_key

    def _store_value(self, context: click.Context, _: click.Parameter, value: Any) -> None:
        if value is not None:
            context.meta.setdefault(_OVERRIDES_KEY, {})[self.setting_key] = value


def create_setting_option(flag: str, setting_key: str, help: str, **attributes: Any) -> _Decorator:
    """Return a decorator that adds `flag`, such as "--bin", for a key such as "trend.bin"."""
    return click.option(flag, cls=SettingOption, setting_key=setting_key, help=help, **attributes)


def combine_options(*decorators: _Decorator) -> _Decorator:
    """Return one decorator that adds the options of `decorators`, in that order."""

    def add_options(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return add_options


def read_settings(overrides: Mapping[str, Any] = {}) -> Settings:
    """Load the settings of the current command, with its own `overrides` by dotted key."""
    meta = click.get_current_context().meta
    return load_settings(
        get_settings_path(),
        meta.get(_ASSIGNMENTS_KEY, ()),
        {**meta.get(_OVERRIDES_KEY, {}), **overrides},
        paper=meta.get(_PAPER_KEY, False),
        chain=meta.get(_CHAIN_KEY, False),
    )


def get_settings_path() -> Path | None:
    """Return the value of -c."""
    path: Path | None = click.get_current_context().meta.get(_FILE_KEY)
    return path


def _store_settings_path(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        context.meta[_FILE_KEY] = path


def _store_assignments(
    context: click.Context, _: click.Parameter, assignments: Sequence[str]
) -> None:
    # Fail here, before click's "extra argument" error can quote part of a secret.
    for assignment in assignments:
        split_assignment(assignment)
    context.meta.setdefault(_ASSIGNMENTS_KEY, []).extend(assignments)


def _store_flag(context: click.Context, parameter: click.Parameter, is_set: bool) -> None:
    context.meta[f"streamminer.{parameter.name}"] = is_set


add_settings_options = combine_options(
    click.option(
        "-c",
        "--config",
        type=Path,
        metavar="FILE",
        expose_value=False,
        callback=_store_settings_path,
        help="Settings, in TOML.",
    ),
    click.option(
        "--set",
        multiple=True,
        metavar="KEY=VALUE",
        expose_value=False,
        callback=_store_assignments,
        help="One setting, such as time.zone=Europe/London. Repeat it for more.",
    ),
)
add_state_option = create_setting_option(
    "--state",
    "service.state",
    "The state's location: a directory, or a postgresql:// URL.",
    metavar="DIR|URL",
)
add_trend_options = combine_options(
    create_setting_option(
        "--bin", "trend.bin", "Length of a bin: 15m, 1h, 1d (default), 1w or 1mo."
    ),
    create_setting_option("--window", "trend.window", "Bins in a window (default 7).", type=int),
    create_setting_option(
        "--min-utility",
        "trend.min_utility",
        "Minimum utility of a trend in a window (default auto).",
        type=ThresholdParamType(),
    ),
    create_setting_option(
        "--min-slope",
        "trend.min_slope",
        "Minimum rise or fall, in utility per bin (default auto).",
        type=ThresholdParamType(),
    ),
    create_setting_option(
        "--direction",
        "trend.direction",
        "Which trends to find (default both).",
        type=click.Choice(["rising", "falling", "both"]),
    ),
)
add_onshelf_options = combine_options(
    create_setting_option(
        "--period", "onshelf.period", "Length of a period, such as 1d, 1w (default) or 1mo."
    ),
    create_setting_option(
        "--min-share",
        "onshelf.min_share",
        "Minimum share of its periods' utility, as 0.01 or 1% (default auto).",
        type=ThresholdParamType(),
    ),
)
"""Omits --min-utility, which belongs to the trend miner in a command that runs both."""
add_search_options = combine_options(
    create_setting_option(
        "--filter",
        "findings.filter",
        "Which findings to report (default auto: significant, unless thresholds are given).",
        type=click.Choice(["auto", "none", "closed", "significant"]),
    ),
    create_setting_option(
        "--max-size",
        "limits.max_size",
        "Maximum number of items in an itemset (default 4; 0 for no limit).",
        type=int,
    ),
    create_setting_option(
        "--min-baskets",
        "limits.min_baskets",
        "Minimum number of baskets that contain an itemset (default 3).",
        type=int,
    ),
    create_setting_option(
        "--threads", "limits.threads", "Search threads (default 0: every core).", type=int
    ),
    click.option(
        "--chain",
        is_flag=True,
        expose_value=False,
        callback=_store_flag,
        help='Also mine all the stores together, as the stream "chain".',
    ),
    click.option(
        "--paper",
        is_flag=True,
        expose_value=False,
        callback=_store_flag,
        help="The papers' definitions, with no limits.",
    ),
)
add_miner_options = combine_options(add_trend_options, add_onshelf_options, add_search_options)
