// Replays a graph of 1,000 kernels for some seconds beside a kernel that outlasts the run, and
// prints how often.
#include "gpu.h"

#include <time.h>

int main(void) {
  start_gpu();
  CUstream stream = new_stream();
  begin_capture(stream);
  REPEAT(1000) spin_on(stream, 0);
  CUgraphExec instance = instantiate(end_capture(stream));
  RANGE("persistent") spin_on(new_stream(), 60000000);

  long replays = 0;
  for (time_t start = time(NULL); replays < 500 || time(NULL) - start < 3; replays++) {
    RANGE("decode") CU(cuGraphLaunch(instance, stream));
    CU(cuStreamSynchronize(stream));
    usleep(3000);
  }
  printf("%ld\n", replays);
}
