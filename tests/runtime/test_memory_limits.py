"""An allocation that exceeds the available memory is rejected with advice."""

import pytest

from fiddle_ate import InputError
from fiddle_ate.messages.core import Option, render_message, template
from fiddle_ate.runtime.memory_limits import require_memory, require_memory_for_cells
from fiddle_ate.runtime.streaming_config import StreamingConfig, use_streaming_config


@template
def example_advice():
    return t"Reduce {Option('covariates')}."


def test_require_memory_queries_operating_system_by_default():
    require_memory(1 << 27, "Reading")
    with pytest.raises(InputError, match=r"needs about 1,000,000\.0 GB of memory.*Parquet"):
        require_memory(1e15, "Reading")


def test_require_memory_applies_configured_limit_to_small_tables():
    with use_streaming_config(StreamingConfig(available_memory_bytes=1600)):
        require_memory_for_cells(10, 10)
        with pytest.raises(InputError, match="Reading 11 rows of 10 columns needs"):
            require_memory_for_cells(11, 10)


def test_require_memory_nests_advice_message():
    config = StreamingConfig(available_memory_bytes=10**9)
    with use_streaming_config(config), pytest.raises(InputError) as error:
        require_memory(2.5e9, "Reading", example_advice())
    assert error.value.code == "insufficient_memory"
    assert render_message(error.value.message, lambda option: f"--{option.name}") == (
        "Reading needs about 2.5 GB of memory, and 1.0 GB is free. Reduce --covariates."
    )
