// Two graphs with inner ranges, captured during a warm-up and replayed 100 times.
#include "gpu.h"

int main(void) {
  start_gpu();
  CUstream stream = new_stream();
  CUdeviceptr memory;
  CU(cuMemAlloc(&memory, 2048));
  const char *layers[] = {"layer0", "layer1"};
  CUgraphExec instances[2];
  RANGE("warmup") for (int layer = 0; layer < 2; layer++) {
    begin_capture(stream);
    RANGE(layers[layer]) {
      CU(cuMemsetD8Async(memory, 0, 1024, stream));
      spin_on(stream, 100);
      REPEAT(layer + 1) RANGE("head") spin_on(stream, 50);
    }
    CU(cuMemcpyDtoDAsync(memory + 1024, memory, 512, stream));
    instances[layer] = instantiate(end_capture(stream));
  }
  REPEAT(100) RANGE("decode") {
    CU(cuGraphLaunch(instances[0], stream));
    CU(cuGraphLaunch(instances[1], stream));
  }
}
