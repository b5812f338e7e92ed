"""A digest of a learner's parameters that is the same in every process."""

import hashlib
import re
from collections.abc import Mapping, Set
from functools import partial
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def hash_learner(learner: Any) -> str:
    """Hash the classes and parameters of `learner` at every depth. Fitted state is ignored."""
    return hashlib.sha256(repr(_describe_value(learner, ())).encode()).hexdigest()


def _describe_value(value: Any, ancestor_ids: tuple[int, ...]) -> Any:
    """Convert `value` to nested lists whose repr does not depend on the process."""
    if id(value) in ancestor_ids:
        return "cycle"
    describe_child = partial(_describe_value, ancestor_ids=(*ancestor_ids, id(value)))
    match value:
        case np.ndarray() | np.generic():
            return describe_child(value.tolist())
        case None | str() | bytes() | int():
            return value
        case Real():
            # 1.0 stays distinct from 1: as max_features, they give different models.
            return float(value)
        case type() | ModuleType():
            return value.__name__
        case Mapping():
            return sorted(repr(describe_child(item)) for item in value.items())
        case Set():
            return sorted(repr(describe_child(item)) for item in value)
        case list() | tuple() | range():
            return [describe_child(item) for item in value]
        case FunctionType():
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return describe_child([value.__code__, value.__defaults__, value.__kwdefaults__, closure])
        case CodeType():
            return describe_child([value.co_code, value.co_consts, value.co_names])
        case partial():
            return describe_child([value.func, value.args, value.keywords])
        case np.random.RandomState():
            return describe_child(value.get_state())
        case _ if hasattr(value, "get_params"):
            return describe_child([type(value), value.get_params(deep=False)])
    attributes = {
        name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")
    }
    return [MEMORY_ADDRESS.sub("", repr(value)), describe_child(attributes)]
