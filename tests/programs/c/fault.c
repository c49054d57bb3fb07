// A kernel writes to address 0.
#include "gpu.h"

int main(void) {
  start_gpu();
  CUfunction fault = kernel("fault");
  RANGE("good") spin(10);
  wait_for_gpu();
  usleep(600000);
  RANGE("step") RANGE("bad") CU(try_launch(fault, NULL, 0));
  return cuCtxSynchronize() == CUDA_SUCCESS ? 0 : 4;
}
