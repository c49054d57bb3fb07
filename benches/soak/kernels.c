// Replays a graph of 1,000 kernels with a range around every ten, optionally beside a kernel that
// outlasts the run. At each tenth it prints host kilobytes and free GPU bytes, and last the time.
// Usage: kernels REPLAYS [endless]
#include "gpu.h"

#include <time.h>

int main(int count, char **arguments) {
  start_gpu();
  CUstream stream = new_stream();
  begin_capture(stream);
  REPEAT(100) RANGE("layer") REPEAT(10) spin_on(stream, 0);
  CUgraphExec instance = instantiate(end_capture(stream));
  if (count > 2) spin_on(new_stream(), 30000000);

  long replays = atol(arguments[1]);
  REPEAT(replays) {
    RANGE("decode") CU(cuGraphLaunch(instance, stream));
    if (i % 20 == 19) CU(cuStreamSynchronize(stream));
    if (i + 1 == 1000 || (i + 1) % (replays / 10) == 0) {
      size_t free, total;
      CU(cuMemGetInfo(&free, &total));
      printf("%ld %zu\n", resident_kilobytes(), free);
    }
  }
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  printf("%ld.%09ld\n", now.tv_sec, now.tv_nsec);
}
