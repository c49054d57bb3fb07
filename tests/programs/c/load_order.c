// Starts NVTX and CUDA in the order given, then initialises the profiler again from both sides.
// Usage: load_order nvtx-first|cuda-first PLUGIN
#include "gpu.h"

#include <dlfcn.h>

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  if (IS(arguments[1], "cuda-first")) start_gpu();
  RANGE("program") {
    if (IS(arguments[1], "nvtx-first")) start_gpu();
    int (*initialise)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    REQUIRE(initialise() == 1);

    void (*in_plugin_range)(void (*)(uint64_t)) = dlsym(dlopen(arguments[2], RTLD_NOW), "in_plugin_range");
    in_plugin_range(spin);
  }
}
