// Threads launch kernels of 20 µs and replay graphs of four such, while another pauses and resumes.
// With no switches asked for, each thread does ROUNDS rounds. Prints the rounds that were done.
// Usage: switching THREADS SWITCHES [ROUNDS]
#include "gpu.h"

#include <stdatomic.h>

static atomic_long rounds_done;
static atomic_int is_over;
static long rounds;

static void *launch(void *unused) {
  // On two busy cores, eight launchers at full priority leave the drain thread too little time.
  REQUIRE(nice(2) != -1);
  CU(cuCtxSetCurrent(context));
  CUstream stream = new_stream();
  CUdeviceptr memory;
  CU(cuMemAlloc(&memory, 256));
  CUgraphExec instances[2];
  REPEAT(2) {
    begin_capture(stream);
    RANGE("layer") REPEAT(4) spin_on(stream, 20);
    instances[i] = instantiate(end_capture(stream));
  }
  for (long round = 0; rounds ? round < rounds : !is_over; round++, rounds_done++) {
    RANGE("plain") REPEAT(2) spin_on(stream, 20);
    RANGE("replay") CU(cuGraphLaunch(instances[round % 2], stream));
    CU(cuMemsetD8Async(memory, 0, 256, stream));
    if (round % 3 == 0) CU(cuStreamSynchronize(stream));
    if (!rounds && round % 4000 == 3999) wait_for_drain();
  }
  CU(cuStreamSynchronize(stream));
  return unused;
}

int main(int count, char **arguments) {
  start_gpu();
  rounds = count > 3 ? atol(arguments[3]) : 0;
  pthread_t threads[64];
  REPEAT(atoi(arguments[1])) threads[i] = start_thread(launch, NULL);
  REPEAT(atol(arguments[2])) {
    usleep(i % 2 ? rand() % 300 : rand() % 1500);
    // Most pauses race with their switch. Some wait for it, or on busy cores the rests after failed
    // switches would take up nearly all the run.
    for (int tries = 0; i % 64 == 1 && is_timing() && tries < 2000; tries++) usleep(1000);
    set_paused(i % 2 == 0);
  }
  is_over = 1;
  REPEAT(atoi(arguments[1])) pthread_join(threads[i], NULL);
  printf("%ld\n", rounds_done);
}
