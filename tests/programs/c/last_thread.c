// Ends with its last thread, and never calls `exit`.
#include "gpu.h"

int main(void) {
  nvtxRangePushA("main");
  pthread_exit(NULL);
}
