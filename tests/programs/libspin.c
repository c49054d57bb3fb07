// Lets a Python program launch kernels from any thread, on the stand-in or a real GPU.
#include "gpu.h"

void start(void) { start_gpu(); }

void launch(long microseconds) {
  CU(cuCtxSetCurrent(context));
  spin(microseconds);
}

long kilobytes(void) { return resident_kilobytes(); }
