// What the programs that capture and replay graphs share.
#include "gpu.h"

static CUstream stream;

// A kernel in each of two ranges.
static CUgraph capture(const char *first, const char *second) {
  begin_capture(stream);
  RANGE(first) spin_on(stream, 10);
  RANGE(second) spin_on(stream, 10);
  return end_capture(stream);
}

static void replay(const char *range, CUgraphExec instance) { RANGE(range) CU(cuGraphLaunch(instance, stream)); }
