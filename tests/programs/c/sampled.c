// Programs that are hard to sample, or to switch. Usage: sampled conditional|updated|failed|copies
#include "gpu.h"

#include <time.h>

static CUstream stream;

// The host is slower than the GPU, so that timing slows the program.
static void replay(CUgraphExec instance, long count) {
  REPEAT(count) {
    CU(cuGraphLaunch(instance, stream));
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while (now.tv_sec == start.tv_sec && now.tv_nsec - start.tv_nsec < 40000);
  }
}

static CUgraph graph_of(const char *name, uint64_t microseconds) {
  begin_capture(stream);
  RANGE(name) CU(try_launch(kernel(name), stream, microseconds));
  return end_capture(stream);
}

static void conditional(void) {
  CUgraph graph = graph_of("spin", 1);
  CUgraphNode node;
  CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  CU(cuGraphAddNode(&node, graph, NULL, NULL, 0, &parameters));
  CUgraph body = parameters.conditional.phGraph_out[0];
  CU(cuStreamBeginCaptureToGraph(stream, body, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
  REPEAT(3) CU(try_launch(kernel("other"), stream, 2));
  end_capture(stream);
  replay(instantiate(graph), 40000);
}

static void updated(void) {
  CUgraphExec instance = instantiate(graph_of("spin", 1));
  replay(instance, 20000);
  CUgraphExecUpdateResultInfo result;
  CU(cuGraphExecUpdate(instance, graph_of("other", 1), &result));
  replay(instance, 20000);
}

// The last launch of the instance before the pause fails, and so runs nothing.
static void failed(void) {
  CUgraphExec instance = instantiate(graph_of("spin", 100000));
  replay(instance, 1);
  CUstream capturing = new_stream();
  begin_capture(capturing);
  REQUIRE(cuGraphLaunch(instance, capturing) != CUDA_SUCCESS);
  set_paused(1);
  replay(instance, 1);
}

static void *copy_for_ever(void *device) {
  CUcontext own;
  CU(cuDevicePrimaryCtxRetain(&own, (long)device));
  CU(cuCtxSetCurrent(own));
  for (char source[8];;) CU(cuMemcpyHtoD(0x1000, source, 150000000));
  return NULL;
}

// One of two threads is always well inside a blocking copy.
static void copies(void) {
  REPEAT(2) start_thread(copy_for_ever, (void *)i), usleep(7000);
  set_paused(0);
  spin_on(stream, 10);
}

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  start_gpu();
  stream = new_stream();
  if (IS(arguments[1], "conditional")) conditional();
  if (IS(arguments[1], "updated")) updated();
  if (IS(arguments[1], "failed")) failed();
  if (IS(arguments[1], "copies")) copies();
  CU(cuStreamSynchronize(stream));
}
