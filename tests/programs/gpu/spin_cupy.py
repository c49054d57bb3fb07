import time

import cupy
from cupyx.profiler import time_range
from turn import share_gpu, wait_for_turn

SOURCE = r"""
extern "C" __global__ void spin(long nanoseconds) {
  long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}
"""

share_gpu()
spin = cupy.RawKernel(SOURCE, "spin")
spin((1,), (1,), (cupy.int64(1),))
wait_for_turn()
with time_range("work"):
    for _ in range(5):
        with time_range("spin"):
            spin((1,), (1,), (cupy.int64(2_000_000),))
    with time_range("idle"):
        time.sleep(0.02)
share_gpu()
