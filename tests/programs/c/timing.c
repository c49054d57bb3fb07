// Ranges that close long before their kernels do. The program never waits for the last ones.
#include "gpu.h"

int main(void) {
  start_gpu();
  CUstream first = new_stream(), second = new_stream();
  spin_on(first, 1);
  spin_on(second, 1);
  wait_for_gpu();

  RANGE("launch") spin_on(first, 50000);
  // If the profiler synchronised, the kernel would be over by now.
  REQUIRE(cuStreamQuery(first) == CUDA_ERROR_NOT_READY);
  RANGE("sleep") usleep(80000);
  RANGE("overlap") {
    spin_on(first, 10000);
    spin_on(second, 10000);
  }
  puts("the program's own output");
}
