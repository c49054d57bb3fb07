"""`collect`, under the name that Nsight Python has for it."""

from ._bench.options.collectors import CollectionScope, collect

__all__ = ["CollectionScope", "collect"]
