// Captures a graph while paused, and does the same work before, between and after a resume and a pause.
#include "gpu.h"

int main(void) {
  start_gpu();
  CUstream stream = new_stream();
  begin_capture(stream);
  RANGE("layer") spin_on(stream, 100);
  CUgraphExec instance = instantiate(end_capture(stream));
  const char *parts[] = {"before", "between", "after"};
  for (int part = 0; part < 3; part++) {
    if (part) set_paused(part == 2);
    RANGE(parts[part]) REPEAT(5) {
      spin_on(stream, 100);
      CU(cuGraphLaunch(instance, stream));
    }
    CU(cuStreamSynchronize(stream));
  }
}
