// Kernels in ranges called `step`, for counters. It prints how often the first float was incremented.
// Usage: replayed SCENARIO
#include "gpu.h"

#include <stdatomic.h>
#include <sys/wait.h>

enum { BLOCKS = 1024 };
static CUdeviceptr values;
static atomic_int is_over;

static void increment(void) { increment_on(NULL, values, BLOCKS); }

static void steps(void) {
  RANGE("setup") increment();
  REPEAT(4) RANGE("step") {
    RANGE("inner") increment_on(NULL, values, BLOCKS >> i);
    spin(100);
  }
}

static void forms(void) {
  void *arguments[] = {&values};
  CUlaunchConfig config = {.gridDimX = 2, 1, 1, 256, 1, 1, .hStream = new_stream()};
  RANGE("step") {
    RANGE("refused") REQUIRE(cuLaunchKernel(kernel("increment"), 1, 1, 1, 9999, 1, 1, 0, NULL, arguments, NULL));
    RANGE("extended") CU(cuLaunchKernelEx(&config, kernel("increment"), arguments, NULL));
    wait_for_gpu();
    RANGE("cooperative") CU(cuLaunchCooperativeKernel(kernel("increment"), 3, 1, 1, 256, 1, 1, 0, NULL, arguments));
  }
}

static void graph(void) {
  CUstream stream = new_stream();
  RANGE("step") {
    begin_capture(stream);
    REPEAT(2) increment_on(stream, values, BLOCKS);
    CU(cuGraphLaunch(instantiate(end_capture(stream)), stream));
    wait_for_gpu();
    increment();
  }
}

static void communication(void) {
  CUfunction function = communication_kernel();
  RANGE("step") {
    increment();
    CU(try_launch(function, NULL, 100));
    increment();
  }
}

static void shared(void) {
  CUipcMemHandle handle;
  CU(cuIpcGetMemHandle(&handle, values));
  RANGE("step") increment();
}

static void busy(void) {
  kernel("increment");
  spin_on(new_stream(), 1500000);
  RANGE("step") REPEAT(3) increment();
}

static void long_kernel(void) { RANGE("step") spin(1000000), increment(); }

static void *increment_others(void *unused) {
  CU(cuCtxSetCurrent(context));
  CUstream stream = new_stream();
  CUdeviceptr own = zeros(1);
  long count = 0;
  for (; !is_over; count++) increment_on(stream, own, 1), usleep(200);
  REQUIRE(first_of(own) == count);
  return unused;
}

static void *write_pinned(void *pinned) {
  long count = 0;
  for (; !is_over; count++) ++*(volatile long *)pinned, usleep(100);
  REQUIRE(*(long *)pinned == count);
  return NULL;
}

static void beside(void *(*body)(void *), int calls) {
  pthread_t started[3];
  REPEAT(3) started[i] = start_thread(body, NULL);
  usleep(50000);
  REPEAT(calls) RANGE("step") increment();
  is_over = 1;
  REPEAT(3) pthread_join(started[i], NULL);
}

static void pinned(void) {
  void *memory;
  CU(cuMemHostAlloc(&memory, 1024, 0));
  memset(memory, 0, 1024);
  RANGE("step") increment_on(NULL, (CUdeviceptr)memory, 1);
  REQUIRE(first_of(values) == 0 && *(float *)memory == 1);
  pthread_t writer = start_thread(write_pinned, memset(memory, 0, 1024));
  RANGE("step") spin(300000);
  is_over = 1;
  pthread_join(writer, NULL);
  RANGE("step") increment();
  CU(cuMemFreeHost(memory));
}

static void *step_thrice(void *unused) {
  CU(cuCtxSetCurrent(context));
  REPEAT(3) RANGE("step") increment();
  return unused;
}

static void *launch_many(void *unused) {
  CU(cuCtxSetCurrent(context));
  CUdeviceptr own = zeros(1);
  RANGE("step") REPEAT(100) increment_on(NULL, own, 1);
  REQUIRE(first_of(own) == 100);
  return unused;
}

// Every launch waits for its turn, and is then skipped.
static void crowd(void) {
  pthread_t threads[12];
  CUipcMemHandle handle;
  CU(cuIpcGetMemHandle(&handle, values));
  REPEAT(12) threads[i] = start_thread(launch_many, NULL);
  REPEAT(12) pthread_join(threads[i], NULL);
}

static void *fork_soon(void *unused) {
  int status;
  usleep(150000);
  // The driver refuses this in a child.
  if (fork() == 0) alarm(20), cuMemFree(values), _exit(0);
  REQUIRE(wait(&status) > 0 && status == 0);
  return unused;
}

static void forked(void) {
  pthread_t thread = start_thread(fork_soon, NULL);
  RANGE("step") spin(100000);
  pthread_join(thread, NULL);
}

// The kernel after the step outlasts the second in which the counters are kept.
static void afterwards(void) {
  RANGE("step") increment();
  RANGE("step") spin(1);
  CUstream stream = new_stream();
  spin_on(stream, 3000000);
  usleep(1500000);
  increment();
  REQUIRE(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
}

static void reset(void) {
  RANGE("step") increment();
  CU(cuDevicePrimaryCtxReset(0));
  start_gpu();
  values = zeros(BLOCKS);
  RANGE("step") increment();
}

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  const char *scenario = arguments[1];
  start_gpu();
  values = zeros(BLOCKS);
  if (IS(scenario, "steps")) steps();
  if (IS(scenario, "forms")) forms();
  if (IS(scenario, "graph")) graph();
  if (IS(scenario, "communication")) communication();
  if (IS(scenario, "shared")) shared();
  if (IS(scenario, "busy")) busy();
  if (IS(scenario, "long")) long_kernel();
  if (IS(scenario, "others")) beside(increment_others, 4);
  if (IS(scenario, "together")) beside(step_thrice, 3);
  if (IS(scenario, "pinned")) pinned();
  if (IS(scenario, "crowd")) crowd();
  if (IS(scenario, "fork")) forked();
  if (IS(scenario, "afterwards")) afterwards();
  if (IS(scenario, "reset")) reset();
  printf("%g\n", first_of(values));
}
