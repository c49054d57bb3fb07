// Every way to launch a kernel, and the launch calls that run none.
#include "gpu.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

CUresult cuLaunchKernel_ptsz(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             CUstream, void **, void **);

static void do_nothing(void *unused) { (void)unused; }

int main(void) {
  start_gpu();
  uint64_t duration = 100000;
  void *arguments[] = {&duration};
  CUstream stream = new_stream();

  RANGE("plain") spin(100);
  RANGE("extended") {
    CUlaunchConfig config = {.gridDimX = 1, .gridDimY = 1, .gridDimZ = 1, .blockDimX = 1, .blockDimY = 1, .blockDimZ = 1};
    CU(cuLaunchKernelEx(&config, spin_kernel, arguments, NULL));
  }
  RANGE("cooperative") CU(cuLaunchCooperativeKernel(spin_kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments));
  RANGE("per-thread") CU(cuLaunchKernel_ptsz(spin_kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  RANGE("legacy") {
    CU(cuFuncSetBlockShape(spin_kernel, 1, 1, 1));
    CU(cuParamSetv(spin_kernel, 0, &duration, sizeof duration));
    CU(cuParamSetSize(spin_kernel, sizeof duration));
    CU(cuLaunchGrid(spin_kernel, 1, 1));
  }
  RANGE("failed") REQUIRE(cuLaunchKernel(spin_kernel, 1, 1, 1, 9999, 1, 1, 0, NULL, arguments, NULL) != CUDA_SUCCESS);
  RANGE("host function") CU(cuLaunchHostFunc(NULL, do_nothing, NULL));

  CUgraphExec instance = NULL;
  RANGE("capture") {
    begin_capture(stream);
    REPEAT(3) spin_on(stream, 100);
    instance = instantiate(end_capture(stream));
  }
  RANGE("replay") CU(cuGraphLaunch(instance, stream));
  wait_for_gpu();
}
