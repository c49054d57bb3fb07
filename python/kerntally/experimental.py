"""`collect`, under the name that Nsight Python has for it."""

from ._bench.collectors import CollectionScope, collect

__all__ = ["CollectionScope", "collect"]
