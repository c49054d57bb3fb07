// Kernels in ranges called `step`, for a stand-in that fails while it reads their counters. It prints
// the status of each `increment`, and how often the first and the last float were incremented.
// Usage: troubled SCENARIO
#include "gpu.h"

#include <stdatomic.h>
#include <sys/prctl.h>

void sim_report_error(int number);

static CUdeviceptr values;
static atomic_int is_over;

static void step(void) {
  void *arguments[] = {&values};
  RANGE("step") printf("%d ", cuLaunchKernel(kernel("increment"), 1, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL));
}

static void *step_on_thread(void *unused) { return step(), unused; }

// Long waits run out in moments, with `libfailures`.
static void impatiently(void (*body)(void)) {
  prctl(PR_SET_NAME, "fast clock");
  body();
  prctl(PR_SET_NAME, "troubled");
}

static void await_hang(void) {
  while (access("hung", F_OK) != 0) usleep(1000);
}

// Until the worker has woken, and then let go of the counters.
static void outlast_hang(void) {
  while (access("hung", F_OK) == 0) usleep(1000);
  usleep(1500000);
}

static void reset(void) { CU(cuDevicePrimaryCtxReset(0)); }

static void *write_registered(void *memory) {
  long count = 0;
  for (; !is_over; count++) ++*(volatile long *)memory, usleep(100);
  REQUIRE(*(long *)memory == count);
  return NULL;
}

static void registered(int is_written) {
  void *memory = calloc(1, 1 << 18);
  CU(cuMemHostRegister(memory, 1 << 18, 0));
  if (!is_written) return step();
  pthread_t writer = start_thread(write_registered, memory);
  RANGE("step") spin(100000);
  is_over = 1;
  pthread_join(writer, NULL);
}

static void *launch_slowly(void *unused) {
  usleep(400000);
  RANGE("beside") CU(try_launch(kernel("slow_call"), NULL, 2000000));
  return unused;
}

// The other thread gets in while the step's launch call waits, and stays after that has returned.
static void crowded(void) {
  pthread_t thread = start_thread(launch_slowly, NULL);
  RANGE("step") spin(1200000);
  pthread_join(thread, NULL);
  usleep(1000000);
  RANGE("later") spin(10);
}

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  const char *scenario = arguments[1];
  start_gpu();
  values = zeros(1);
  if (IS(scenario, "twice")) step(), step();
  if (IS(scenario, "warned")) {
    REPEAT(40) sim_report_error(i);
    step();
  }
  if (IS(scenario, "impatient")) impatiently(step), step(), outlast_hang();
  if (IS(scenario, "registered")) registered(0);
  if (IS(scenario, "written")) registered(1);
  if (IS(scenario, "crowded")) crowded();
  if (IS(scenario, "flushing")) await_hang(), step(), step();
  if (IS(scenario, "reset")) {
    pthread_t thread = start_thread(step_on_thread, NULL);
    await_hang(), impatiently(reset), outlast_hang();
    pthread_join(thread, NULL);
  }
  printf("%g %g\n", first_of(values), first_of(values + 255 * sizeof(float)));
}
