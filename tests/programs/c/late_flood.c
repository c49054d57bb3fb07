// Ends with a kernel still running. While that is waited for, other threads outrun the profiler.
#include "gpu.h"

static void *flood(void *is_launching) {
  cuCtxSetCurrent(context);
  CUstream stream = new_stream();
  usleep(700000);
  for (;;) RANGE("late") {
    if (is_launching) try_launch(spin_kernel, stream, 0);
  }
  return NULL;
}

int main(void) {
  start_gpu();
  RANGE("last") spin_on(new_stream(), 2400000);
  start_thread(flood, NULL);
  start_thread(flood, &context);
  return 3;
}
