// Captures graphs for over a second, and runs nothing.
#include "gpu.h"

#include <time.h>

int main(void) {
  start_gpu();
  CUstream stream = new_stream();
  long captures = 0;
  for (time_t start = time(NULL); time(NULL) - start < 2; usleep(100)) {
    begin_capture(stream);
    REPEAT(200) spin_on(stream, 0);
    CU(cuGraphDestroy(end_capture(stream)));
    if (++captures % 100 == 0) wait_for_drain();
  }
}
