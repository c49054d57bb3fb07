// Threads launch kernels of 20 µs, and capture, replay and destroy graphs, while another has timing
// switched off and on, by detaching CUPTI where that is safe. Each thread checks the sum that its kernels have made.
// With no cycles, the threads run for a while with timing left on.
// Usage: cycling THREADS CYCLES
#include "gpu.h"

#include <stdatomic.h>

static atomic_int is_over, ready;
// As CUDA's libraries do, it also looks functions up by name, and asks about a kernel before its launch.
static __typeof__(cuLaunchKernel) *found_launch;
static __typeof__(cuOccupancyMaxActiveBlocksPerMultiprocessor) *found_query;

static void spin_as_a_library(CUstream stream, uint64_t microseconds) {
  uint64_t duration = 1000 * microseconds;
  CU(found_query(&(int){0}, spin_kernel, 32, 0));
  CU(found_launch(spin_kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&duration}, NULL));
}

static CUgraphExec capture(CUstream stream, CUdeviceptr sum) {
  begin_capture(stream);
  RANGE("layer") spin_on(stream, 20), increment_on(stream, sum, 1), spin_on(stream, 20);
  CUgraph graph = end_capture(stream);
  CUgraphExec instance = instantiate(graph);
  CU(cuGraphDestroy(graph));
  return instance;
}

static void *launch(void *sum) {
  CU(cuCtxSetCurrent(context));
  CUstream stream = new_stream();
  CUgraphExec instance = capture(stream, (CUdeviceptr)sum);
  long rounds = 0;
  for (ready++; !is_over; rounds++) {
    RANGE("plain") spin_as_a_library(stream, 20), increment_on(stream, (CUdeviceptr)sum, 1);
    RANGE("replay") CU(cuGraphLaunch(instance, stream));
    if (rounds % 2) CU(cuStreamSynchronize(stream));
    if (rand() % 200 == 0) {
      CU(cuGraphExecDestroy(instance));
      instance = capture(stream, (CUdeviceptr)sum);
    }
    usleep(100);
  }
  CU(cuStreamSynchronize(stream));
  return (void *)rounds;
}

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  start_gpu();
  found_launch = LOOK_UP(cuLaunchKernel), found_query = LOOK_UP(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  pthread_t threads[64];
  CUdeviceptr sums[64];
  int launchers = atoi(arguments[1]);
  REPEAT(launchers) sums[i] = zeros(1);
  REPEAT(launchers) threads[i] = start_thread(launch, (void *)sums[i]);
  while (ready < launchers) usleep(1000);
  struct kerntally profiler = kerntally_load(NULL);
  if (!atol(arguments[2])) usleep(300000);
  for (long cycles = 0; cycles < atol(arguments[2]);) {
    usleep(rand() % 3000);
    set_paused(1);
    cycles += !is_timing();
    usleep(rand() % 1000);
    while (profiler.resume() != KERNTALLY_OK) {}
  }
  is_over = 1;
  long rounds[64];
  REPEAT(launchers) pthread_join(threads[i], (void **)&rounds[i]);
  REPEAT(launchers) REQUIRE(first_of(sums[i]) == 2 * rounds[i]);
}
