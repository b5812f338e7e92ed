"""The simulated studies validate their sizes."""

import pytest

import fiddle_ate as fa


@pytest.mark.parametrize(
    ("simulate", "parameter", "value"),
    [
        (fa.datasets.factor_study, "n", 0),
        (fa.datasets.factor_study, "p", 4),
        (fa.datasets.factor_study, "n", 10.5),
        (fa.datasets.bariatric_registry, "n", 0),
    ],
)
def test_simulation_rejects_invalid_size(simulate, parameter, value):
    with pytest.raises(fa.InputError) as error:
        simulate(**{parameter: value})
    assert error.value.values["parameter"] == parameter
