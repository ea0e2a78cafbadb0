"""One target under atheris: `python -m tests.fuzz.worker TARGET [libFuzzer's arguments]`."""

import pkgutil
import sys
from importlib import import_module

import atheris
import numpy as np

# What streamminer imports is loaded first, so that only its own code is instrumented.
for library in ("bs4", "fastavro", "msgspec", "numba", "polars"):
    import_module(library)
with atheris.instrument_imports(include=["streamminer_connectors"]):
    for name in ("sources.files", "serialization", "decoding"):
        package = import_module(f"streamminer_connectors.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    from tests.fuzz.targets import TARGETS

np.seterr(over="ignore")  # Hashes wrap around.
atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
