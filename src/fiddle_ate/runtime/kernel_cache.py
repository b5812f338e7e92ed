"""Numba's on-disk cache, made safe against corrupt files, failed writes and concurrent processes."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


class VerifiedCacheFile(IndexDataCacheFile):
    """Stores each entry with its key and a checksum. An entry that fails either check is a cache miss.

    Numba numbers its data files without a lock, so after concurrent compilations the index can map one
    signature to the machine code of another. The miss recompiles, which repairs the entry.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = dumps((self._identify_entry(key), data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        # Unpickling corrupt bytes can raise any exception.
        with suppress(Exception):
            checksum, payload = super().load(key)
            if checksum == hashlib.sha256(payload).digest():
                identity, data = pickle.loads(payload)
                if identity == self._identify_entry(key):
                    return data
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}

    def _identify_entry(self, key: Any) -> tuple[Any, ...]:
        return self._version, self._source_stamp, key


class KernelCache(FunctionCache):
    """The cache of one kernel. Raises RuntimeError if no cache directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = VerifiedCacheFile(
            cache_path=self.cache_path,
            filename_base=f"{self._impl.filename_base}.verified",
            source_stamp=self._impl.locator.get_source_stamp(),
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
