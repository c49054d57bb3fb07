// Launches empty kernels as fast as it can, in pairs of rounds with and without hardware sampling,
// in random order. For each round it prints whether it sampled, the nanoseconds for each launch, and
// the share of a core that the process's other threads took. Usage: loop PAIRS SECONDS
#include "gpu.h"

#include <time.h>

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static double others_cpu(void) { return seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID); }

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  struct kerntally profiler = kerntally_load(NULL);
  start_gpu();
  CUstream stream = new_stream();
  srand(getpid());
  int is_sampled = 0;
  // The first pair only warms up.
  for (int round = -2; round < 2 * atoi(arguments[1]); round++) {
    is_sampled = round % 2 ? !is_sampled : rand() % 2;
    REQUIRE(profiler.flush(1000) == KERNTALLY_OK);
    if (is_sampled) REQUIRE(profiler.enable_hardware() == KERNTALLY_OK);
    // This takes up the slack after those waits.
    REPEAT(2000) spin_on(stream, 0);

    double start = seconds(CLOCK_MONOTONIC), cpu = others_cpu(), spent;
    long launches = 0;
    for (; (spent = seconds(CLOCK_MONOTONIC) - start) < atof(arguments[2]); launches += 100)
      REPEAT(100) RANGE("step") spin_on(stream, 0);
    if (round >= 0) printf("%d %f %f\n", is_sampled, 1e9 * spent / launches, (others_cpu() - cpu) / spent);
    REQUIRE(profiler.disable_hardware() == KERNTALLY_OK);
  }
}
