"""The only module that uses river's private members. `tests/api` has their contract test."""

from typing import Any

from river import base


class UnsupervisedEstimator(base.Estimator):  # type: ignore[misc]
    """A river estimator whose `learn_one` takes no target."""

    @property
    def _supervised(self) -> bool:
        return False


def get_constructor_arguments(estimator: UnsupervisedEstimator) -> dict[str, Any]:
    """Return the arguments of `estimator` by name, with its `**kwargs` merged in."""
    return dict(estimator._get_params())
