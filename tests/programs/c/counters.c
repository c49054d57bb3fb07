// Ranges called `step N`, each with PATHS ranges inside, and a kernel in every EVERY-th innermost
// one. Prints the resident kilobytes at each quarter. Usage: counters STEPS PATHS EVERY [gently]
#include "gpu.h"

int main(int count, char **arguments) {
  REQUIRE(count >= 4);
  long steps = atol(arguments[1]), paths = atol(arguments[2]), every = atol(arguments[3]), ranges = 0;
  start_gpu();
  char name[32];
  for (long step = 1; step <= steps; step++) {
    snprintf(name, sizeof name, "step %ld", step);
    RANGE(name) REPEAT(paths ? paths : 1) {
      snprintf(name, sizeof name, "layer.%ld", i);
      if (paths) nvtxRangePushA(name);
      if (++ranges % every == 0) spin(1);
      if (paths) nvtxRangePop();
      // Saving and folding 100,000 paths can take a second on a busy two-core machine.
      if (ranges % 200 == 0) usleep(count > 4 && ranges < 300000 ? 5000 : 500);
    }
    if (step % (steps / 4) == 0) printf("%ld\n", resident_kilobytes());
  }
}
