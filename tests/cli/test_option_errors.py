import numpy as np
import pytest
from fixtures import get_simple_fit

import fiddle_ate as fa


@pytest.mark.parametrize(
    ("flags", "expected_flag"),
    [("--by absent", "--by"), ("--keep absent", "--keep"), ("--by absent --keep absent", "--keep")],
)
def test_unknown_column_error_names_given_flag(run_fiddle, flags, expected_flag):
    with open("columns.csv", "w") as file:
        file.write("y,t,x\n1,0,2\n")
    result = run_fiddle(f"estimate columns.csv --outcome y --treatment t --covariates x {flags}")
    assert result.status == 2
    assert f"The {expected_flag} column 'absent' is not a column" in result.stderr


def test_effects_rejects_array_as_trim():
    with pytest.raises(fa.InputError, match="trim"):
        get_simple_fit().effects(trim=np.array([0.1, 0.9]))


def test_predict_effect_rejects_list_as_separator():
    with pytest.raises(fa.InputError, match="separator"):
        get_simple_fit().predict_effect("new.csv", separator=[";"])
