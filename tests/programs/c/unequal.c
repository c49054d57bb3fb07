// Twelve steps whose kernels and sleeps each last another time.
#include "gpu.h"

int main(void) {
  start_gpu();
  REPEAT(12) RANGE("step") {
    RANGE("compute") spin(100 * (1 + i * 5 % 12));
    RANGE("load") if (i == 7) usleep(100000);
  }
  wait_for_gpu();
}
