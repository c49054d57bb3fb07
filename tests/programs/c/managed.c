// Managed memory that moves for prefetches, for a kernel's faults and for the host's.
#include "gpu.h"

enum { MiB = 1 << 20 };

static CUdeviceptr on_host(size_t bytes) {
  CUdeviceptr memory;
  CU(cuMemAllocManaged(&memory, bytes, CU_MEM_ATTACH_GLOBAL));
  return memset((void *)memory, 0, bytes), memory;
}

static void prefetch(CUdeviceptr memory, size_t bytes, CUmemLocationType to, CUstream stream) {
  CU(cuMemPrefetchAsync(memory, bytes, (CUmemLocation){.type = to}, 0, stream));
}

int main(void) {
  start_gpu();
  CUstream stream = new_stream();
  CUdeviceptr large = on_host(32 * MiB), small = on_host(4 * MiB), faulted = on_host(8 * MiB);
  // All of these are launched before any has begun.
  spin_on(stream, 50000);
  RANGE("prefetch") prefetch(large, 32 * MiB, CU_MEM_LOCATION_TYPE_DEVICE, stream);
  RANGE("small") prefetch(small, 4 * MiB, CU_MEM_LOCATION_TYPE_DEVICE, stream);
  RANGE("resident") increment_on(stream, large, 32 << 10);
  RANGE("faults") increment_on(stream, faulted, 8 << 10);
  RANGE("back") prefetch(small, 4 * MiB, CU_MEM_LOCATION_TYPE_HOST, stream);
  RANGE("again") prefetch(small, 4 * MiB, CU_MEM_LOCATION_TYPE_DEVICE, stream);
  RANGE("wait") wait_for_gpu();
  RANGE("read") usleep(2000), memset((void *)faulted, 0, 8 * MiB), usleep(2000);
}
