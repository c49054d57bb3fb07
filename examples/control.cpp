// Profiles two phases of a program from inside it, with no launcher.
//
//   nvcc -I include examples/control.cpp -lcuda -o control
//   KERNTALLY_LIBRARY=$(kerntally env --library) ./control
//   kerntally report control-out/large
//
// Without the library it runs the same, and writes nothing.

#include <cuda.h>
#include <kerntally.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string>

static const char PTX[] = R"(.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 duration) {
  .reg .u64 %wanted, %start, %spent; .reg .pred %early;
  ld.param.u64 %wanted, [duration]; mov.u64 %start, %globaltimer;
AGAIN: mov.u64 %spent, %globaltimer; sub.u64 %spent, %spent, %start;
  setp.lt.u64 %early, %spent, %wanted; @%early bra AGAIN; ret;
})";

int main() {
  CUcontext context;
  CUmodule module;
  CUfunction spin;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuModuleLoadData(&module, PTX) || cuModuleGetFunction(&spin, module, "spin")) {
    std::fputs("this example needs a GPU\n", stderr);
    return 1;
  }

  // CUDA has started, which is fine. NVTX has not been used yet, which is needed.
  kerntally profiler = kerntally_load(nullptr);
  profiler.activate("control-out");
  profiler.enable_hardware();

  for (std::string phase : {"small", "large"}) {
    unsigned long long nanoseconds = phase == "small" ? 1'000'000 : 8'000'000;
    void *arguments[] = {&nanoseconds};
    for (int step = 0; step < 100; step++) {
      nvtxRangePushA("step");
      cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
      profiler.gauge("loss", 1.0 / (step + 1));
      nvtxRangePop();
    }
    // It waits for the kernels, and the next snapshot starts here.
    std::string folder = "control-out/" + phase;
    if (profiler.snapshot(folder.c_str(), 1) == KERNTALLY_OK) std::printf("wrote %s\n", folder.c_str());
  }
  profiler.deactivate();
  return cuCtxSynchronize();
}
