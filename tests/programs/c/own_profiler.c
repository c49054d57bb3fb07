// Starts a profiler of its own three times, and prints what that got each time, as JSON.
// Usage: own_profiler PROFILER [graphs] [gaps] [early] [beside] [late] [fork]
//
//   gaps    goes on launching after each period, until CUPTI is detached
//   early   begins the first period before CUDA has started, with no work in it
//   beside  has another thread launch all the time
//   late    has another thread's launch begin before each period's work, and end after the period
//   fork    has a child call CUPTI in each period, as a data loader's worker does
#include "own_profiler.h"

#include <sys/wait.h>

static char **options;
static CUstream stream;
static CUgraphExec instance;
static CUdeviceptr memory;
static atomic_int is_over;

static int has(const char *option) {
  for (char **word = options; *word; word++)
    if (IS(*word, option)) return 1;
  return 0;
}

static void work(const char *name) {
  RANGE(name) {
    REPEAT(100) spin_on(stream, 20);
    if (instance) CU(cuGraphLaunch(instance, stream));
    CU(cuMemsetD8Async(memory, 0, 256, stream));
  }
}

static void *launch_beside(void *unused) {
  CU(cuCtxSetCurrent(context));
  CUstream own = new_stream();
  RANGE("beside") while (!is_over) CU(try_launch(kernel("other"), own, 200) || cuStreamSynchronize(own));
  return unused;
}

static pthread_t late_thread;
static _Thread_local int is_late;
static atomic_int is_held, may_go_on;

static void hold_if_late(void) {
  if (!is_late) return;
  for (is_held = 1; !may_go_on;) usleep(100);
}

static void *launch_late(void *unused) {
  CU(cuCtxSetCurrent(context));
  is_late = 1;
  RANGE("late") CU(try_launch(kernel("other"), stream, 20) || cuStreamSynchronize(stream));
  return unused;
}

static void end_late_launch(void) {
  may_go_on = 1;
  pthread_join(late_thread, NULL);
}

// A period's first launch asks for a buffer, which is where it is held.
static void begin_late_launch(void) {
  is_held = 0;
  may_go_on = 0;
  before_lending = hold_if_late, before_flushing = end_late_launch;
  late_thread = start_thread(launch_late, NULL);
  while (!is_held) usleep(100);
}

static void begin_period(const struct profiler *profiler) {
  memset(&got, 0, sizeof got);
  profiler->start();
  got.began = read_clock(), got.shortest = UINT64_MAX;
  // CUPTI places the GPU's times a little roughly.
  usleep(2000);
}

static void call_from_a_child(void) {
  int status;
  if (!fork()) _exit(FUNCTION(cuptiActivityPushExternalCorrelationId)(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, 1));
  REQUIRE(wait(&status) > 0 && status == 0);
}

static void print_period(void) {
  int spins = 0;
  REPEAT(got.kernels) spins += IS(got.names[i], "spin");
  printf("{\"spins\": %d, \"others\": %d, \"untimely\": %d, \"shortest\": %.0f, \"memsets\": %d, \"graphs\": %d, \"links\": %d, \"launches\": %d}\n",
         spins, got.kernels - spins, got.kernels - got.timely, got.shortest / (read_clock == ticks ? 3.0 : 1), got.memsets, got.graphs, got.links, got.launches);
}

int main(int count, char **arguments) {
  const struct profiler *profiler = PROFILERS;
  while (!IS(profiler->name, arguments[1])) profiler++;
  options = arguments + 2;
  if (has("early")) begin_period(profiler);
  start_gpu();
  if (has("early")) profiler->stop(), printf("{\"contexts\": %d}\n", contexts);
  stream = new_stream();
  CU(cuMemAlloc(&memory, 256));
  if (has("graphs")) {
    begin_capture(stream);
    RANGE("layer") REPEAT(3) spin_on(stream, 20);
    instance = instantiate(end_capture(stream));
  }
  pthread_t other = has("beside") ? start_thread(launch_beside, NULL) : 0;

  // Its kernels are still running when the profiler starts.
  work("before");
  REPEAT(3) {
    begin_period(profiler);
    if (has("late")) begin_late_launch();
    work("during");
    if (has("fork")) call_from_a_child();
    profiler->stop();
    if (!has("gaps") || profiler->end) print_period();
    if (profiler->end) profiler->end();
    work(i < 2 ? "between" : "after");
    if (has("gaps")) RANGE("gap") while (!is_detached()) CU(try_launch(spin_kernel, stream, 1) || cuStreamSynchronize(stream));
    if (has("gaps") && !profiler->end) print_period();
  }
  is_over = 1;
  if (other) pthread_join(other, NULL);
  wait_for_gpu();
}
