"""The state of a `Fit`, and the call that dispatches every analysis."""

from typing import Any, NoReturn

from fiddle_ate.options.base import Options
from fiddle_ate.reporting.result_cache import ResultCache, resolve_estimand
from fiddle_ate.reporting.sections.base import Section


class FitBase:
    """An immutable holder of a `ResultCache`."""

    _cache: ResultCache

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Fit is immutable. Pass options to its methods, or fit again.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def _resolve_estimand(self, estimand: str | None) -> str:
        return resolve_estimand(estimand, self._cache.design)

    def _run_analysis[O: Options](
        self,
        section: Section[O],
        options: O,
        *,
        min_cell_count: int | None = None,
        data: Any = None,
        learner: Any = None,
    ) -> Any:
        cache = self._cache.replace_min_cell_count(min_cell_count)
        result = cache.get_result(section, options, data=data, learner=learner)
        return section.build_view(result, cache.provenance.list_protected_paths(data))
