// Work that is launched from the device. argv[1] is the cubin of `device_code.cu`, and argv[2] the case.
#include "gpu.h"

static CUstream stream;

static CUgraph graph_of(const char *name, uint64_t parameter) {
  void *arguments[] = {&parameter};
  begin_capture(stream);
  CU(cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
  return end_capture(stream);
}

int main(int count, char **words) {
  const char *what = words[count - 1];
  start_gpu();
  stream = new_stream();
  CU(cuModuleLoad(&module, words[1]));
  RANGE("before") CU(try_launch(kernel("plain"), stream, 100));
  if (IS(what, "kernel")) RANGE("tree") CU(try_launch(kernel("parent"), stream, 5000));
  if (IS(what, "kernel in a graph")) {
    CUgraphExec instance = instantiate(graph_of("parent", 1000000));
    REPEAT(3) RANGE("tree") CU(cuGraphLaunch(instance, stream));
  }
  if (IS(what, "graph")) {
    CUgraphExec launched;
    CU(cuGraphInstantiateWithFlags(&launched, graph_of("plain", 5000000), CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH));
    CU(cuGraphUpload(launched, stream));
    CUgraphExec instance = instantiate(graph_of("launcher", (uint64_t)launched));
    REPEAT(3) RANGE(i ? "later" : "first") CU(cuGraphLaunch(instance, stream));
  }
  RANGE("after") CU(try_launch(kernel("plain"), stream, 100));
  wait_for_gpu();
}
