// Kernels that the stand-in gives impossible times, on two devices.
#include "gpu.h"

int main(void) {
  start_gpu();
  const char *names[] = {"zero_times", "reversed_times", "ancient_start", "endless_end"};
  RANGE("bad") REPEAT(4) CU(try_launch(kernel(names[i]), NULL, 10));
  CU(cuDevicePrimaryCtxRetain(&context, 1));
  CU(cuCtxSetCurrent(context));
  RANGE("good") spin(10);
}
