#pragma once

#include <nvtx3/nvToolsExt.h>

#define RANGE(name) for (int once = (nvtxRangePushA(name), 1); once; once = (nvtxRangePop(), 0))

template <int Microseconds>
__global__ void spin() {
  unsigned long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < Microseconds * 1000ul);
}
