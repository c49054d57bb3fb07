"""Gets a run's hardware counters from the library, in further calls of the function.

By default the library replays each kernel, in one call. But restoring memory would change the cache
under `cache_control="none"`, and a range cannot be replayed. There, unless one pass is enough, each
pass of each kernel or annotation takes a call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ... import _library
from ...exceptions import InvalidArgumentError, ProfilerException
from ..gpu import driver
from ..options.kernel import Options
from ..runs import gpu_work
from ..runs.gpu_work import Reading
from ..runs.run import Run

_NOT_OPENED = "the function did not open that annotation when it was called again"


def _request(request: object) -> dict[str, Any]:
    response = gpu_work.ask("kerntally_python_counters", request)
    if "invalid" in response:
        raise InvalidArgumentError(f"metrics: {response['invalid']}")
    if "failed" in response:
        raise ProfilerException(f"counters cannot be read: {response['failed']}")
    return response


def _no_info(name: str, is_nested: bool) -> dict[str, Any]:
    return {}


class Counters:
    def __init__(self, options: Options, source: gpu_work.WorkSource) -> None:
        self._options, self._source, self._passes = options, source, 1
        self._is_whole = options.replay_mode == "range"

    def open(self) -> dict[str, str]:
        """Starts CUDA, to check the names. Returns each one's unit."""
        driver.start()
        request = {
            "metrics": self._options.counters(),
            "device": driver.current_device() or 0,
            "empties_cache": self._options.cache_control == "all",
            "is_whole": self._is_whole,
        }
        opened = _request({"open": request})["opened"]
        self._passes = opened["passes"]
        return dict(opened["units"])

    def rest(self) -> None:
        """For before timed calls."""
        self._source.discard()
        _request("rest")

    def close(self) -> None:
        _library.call_with_json("kerntally_python_counters", "close")

    def count(self, run: Run, call: Callable[[Run], object]) -> None:
        """Adds the readings to the annotations of `run`, which was timed."""
        found: dict[str, list[Reading]] = defaultdict(list)
        is_replayed = not self._is_whole and self._options.cache_control == "all"
        is_call_a_pass = self._passes > 1 and not is_replayed
        count = {"counts_kernels": not self._is_whole, "is_call_a_pass": is_call_a_pass}
        # The library counts one annotation at a time, so each level of nested ones takes its calls.
        for depth in range(run.levels if self._is_whole else 1):
            response = _request({"count": count})
            while response.get("done"):
                again, readings = (
                    self._stretches(call, depth) if self._is_whole else self._kernels(call)
                )
                for name, annotated in again.annotations.items():
                    found[name] += [
                        it for each in annotated.numbers for it in readings.get(each, [])
                    ]
                    if name in run.annotations and annotated.failure:
                        run.annotations[name].failure = annotated.failure
                response = _request("called")
            for name in run.annotations:
                found[name] += Reading.parse(None, response.get("outcome"))
        for name, annotated in run.annotations.items():
            annotated.readings = found.get(name) or [Reading(None, skipped=_NOT_OPENED)]

    def _kernels(self, call: Callable[[Run], object]) -> tuple[Run, dict[int, list[Reading]]]:
        call(again := Run(_no_info))
        return again, self._source.take(gpu_work.KERNELS_TIMEOUT_S).readings

    def _stretches(
        self, call: Callable[[Run], object], depth: int
    ) -> tuple[Run, dict[int, list[Reading]]]:
        readings: dict[int, list[Reading]] = {}

        def start(name: str, argb: int | None, number: int, level: int) -> Callable[[], None]:
            def keep(response: dict[str, Any]) -> None:
                readings[number] = Reading.parse(None, response.get("outcome"))

            with driver.context() as context:
                if level != depth or not context:
                    return lambda: None
                begun = _request({"begin": {"context": context, "name": name}})
            keep(begun)
            return (lambda: keep(_request("end"))) if begun.get("done") else lambda: None

        call(again := Run(_no_info, start))
        return again, readings
