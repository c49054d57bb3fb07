// Leaves ranges open, on a thread that ends and on the main one. It uses no CUDA.
#include "gpu.h"

static void *leave_open(void *name) {
  nvtxRangePushA(name);
  return NULL;
}

int main(void) {
  run_thread(leave_open, "thread");
  RANGE("closed") usleep(1000);
  nvtxRangePushA("outer");
  RANGE("inner") usleep(1000);
  nvtxRangePushA("last");
  nvtxRangeStartA("started");
  usleep(20000);
}
