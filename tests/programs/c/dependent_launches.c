// Programmatic dependent launch: `norm` and `act` start while `gemm` runs, and wait for it.
#include "gpu.h"

#define DEPENDENT_PTX                                                                           \
  ".version 7.8\n.target sm_90\n.address_size 64\n"                                             \
  SPINNING_KERNEL_AFTER("gemm", "griddepcontrol.launch_dependents;")                            \
  SPINNING_KERNEL_AFTER("dependent", "griddepcontrol.launch_dependents; griddepcontrol.wait;")

static CUstream stream;

static void launch_early(const char *range) {
  CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream, &early, 1};
  uint64_t duration = 1000000;
  void *arguments[] = {&duration};
  RANGE(range) CU(cuLaunchKernelEx(&config, kernel("dependent"), arguments, NULL));
}

static void layer(void) {
  RANGE("gemm") CU(try_launch(kernel("gemm"), stream, 10000));
  launch_early("norm");
  launch_early("act");
}

int main(void) {
  start_gpu();
  stream = new_stream();
  CU(cuModuleLoadData(&module, DEPENDENT_PTX));
  RANGE("warm-up") layer();
  wait_for_gpu();
  RANGE("eager") layer();
  wait_for_gpu();
  begin_capture(stream);
  layer();
  CUgraphExec instance = instantiate(end_capture(stream));
  RANGE("replay") CU(cuGraphLaunch(instance, stream));
  wait_for_gpu();
  RANGE("two streams") spin_on(stream, 5000), spin_on(new_stream(), 5000);
  wait_for_gpu();
}
