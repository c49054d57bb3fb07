// Runs a kernel called NAME for each line "NAME MICROSECONDS" of its input, and echoes the line.
#include "gpu.h"

int main(void) {
  start_gpu();
  char name[64];
  for (long microseconds; scanf("%63s %ld", name, &microseconds) == 2; fflush(stdout)) {
    RANGE("step") CU(try_launch(kernel(name), NULL, microseconds));
    puts(name);
  }
}
