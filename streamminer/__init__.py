"""Live, exact mining of the product combinations that gain, lose and earn the most profit.

Each public name is imported on first use, since numba and river are slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamminer.api.estimator import StreamMiner as StreamMiner
    from streamminer.api.functions import mine_alerts as mine_alerts
    from streamminer.api.functions import mine_onshelf as mine_onshelf
    from streamminer.api.functions import mine_trends as mine_trends
    from streamminer.api.results import Results as Results
    from streamminer.api.tune import tune as tune
    from streamminer.model.errors import InputError as InputError
    from streamminer.model.errors import SettingsError as SettingsError
    from streamminer.model.errors import StreamminerError as StreamminerError

_EXPORT_MODULES = {
    "InputError": "model.errors",
    "Results": "api.results",
    "SettingsError": "model.errors",
    "StreamMiner": "api.estimator",
    "StreamminerError": "model.errors",
    "mine_alerts": "api.functions",
    "mine_onshelf": "api.functions",
    "mine_trends": "api.functions",
    "tune": "api.tune",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
