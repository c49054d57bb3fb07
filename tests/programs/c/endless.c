// Exits while a kernel has half a minute to run.
#include "gpu.h"

int main(void) {
  start_gpu();
  RANGE("short") spin(10);
  wait_for_gpu();
  RANGE("endless") spin(30000000);
}
