import pytest

from fiddle_ate import Fit, InputError
from fiddle_ate.designs.registry import DEFAULT_DESIGN, DESIGNS, get_design


def test_get_design_resolves_names():
    assert get_design("unconfounded") == DEFAULT_DESIGN
    with pytest.raises(InputError, match="no design 'synthetic_control'"):
        get_design("synthetic_control")


@pytest.mark.parametrize("name", DESIGNS)
def test_design_analyses_are_methods_of_fit(name):
    assert get_design(name).metadata.analyses <= set(dir(Fit))
