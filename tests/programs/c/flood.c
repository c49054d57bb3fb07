// Ranges at a set rate, or as fast as they go with rate 0, then a kernel once there is room again.
// Usage: flood RANGES PER_SECOND
#include "gpu.h"

#include <time.h>

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  start_gpu();
  double rate = atof(arguments[2]), start = seconds();
  RANGE("outer") {
    REPEAT(atol(arguments[1])) {
      RANGE("flood") {}
      while (rate && i % 100 == 0 && seconds() < start + i / rate) {}
    }
    printf("%.0f\n", atol(arguments[1]) / (seconds() - start));
    sleep(1);
    RANGE("later") spin(10);
  }
}
