// Launches short kernels, slowly enough that timing them counts, and suspends the budget for some of them.
#include "gpu.h"

static void launch(long count) { REPEAT(count) spin(10), wait_for_gpu(); }

int main(void) {
  struct kerntally profiler = kerntally_load(NULL);
  start_gpu();
  REPEAT(20) {
    RANGE("sampled") launch(2000);
    REQUIRE(profiler.suspend_budget(1) == KERNTALLY_OK);
    RANGE("exact") launch(100);
    REQUIRE(profiler.suspend_budget(0) == KERNTALLY_OK);
  }
}
