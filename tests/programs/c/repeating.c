// Runs like steps under a budget. Once they are repeats, one of them does WHAT between its halves.
// Prints how many steps began, and how many did that. Usage: repeating WHAT
#include "gpu.h"

#include <semaphore.h>

static sem_t asked, done;
static const char *what;
static long steps, odd_steps;

// The ways to launch have wrappers of their own, which must make the same checksum.
static __typeof__(cuLaunchKernel) *found_launch;
static __typeof__(cuLaunchKernelEx) *found_extended;

static CUresult launch(long way, unsigned threads, uint64_t microseconds) {
  void *arguments[] = {&(uint64_t){1000 * microseconds}};
  if (way % 3 == 2) return found_extended(&(CUlaunchConfig){2, 3, 4, threads, 6, 7, 8, NULL, NULL, 0}, spin_kernel, arguments, NULL);
  return (way % 3 ? found_launch : cuLaunchKernel)(spin_kernel, 2, 3, 4, threads, 6, 7, 8, NULL, arguments, NULL);
}

static void launch_badly(void) { REPEAT(3) REQUIRE(launch(i, 9999, 1) == CUDA_ERROR_INVALID_VALUE); }

static void *autograd(void *unused) {
  pthread_setname_np(pthread_self(), "pt_autograd_0");
  CU(cuCtxSetCurrent(context));
  for (; !sem_wait(&asked); sem_post(&done)) REPEAT(16) CU(launch(i, 1, 2));
  return unused;
}

static void *stand_by(void *unused) {
  CU(cuCtxSetCurrent(context));
  RANGE("bystander") REPEAT(3) CU(launch(i, 1, 1));
  return unused;
}

static void do_odd_thing(void) {
  struct kerntally profiler = kerntally_load(NULL);
  odd_steps++;
  if (IS(what, "more") || IS(what, "more-again")) RANGE("log") REPEAT(5) spin(1);
  if (IS(what, "fail")) launch_badly();
  if (IS(what, "sleep")) usleep(1500000);
  if (IS(what, "pause")) set_paused(1), spin(1), launch_badly(), set_paused(0);
  if (IS(what, "stop")) {
    CU(cuProfilerStop());
    REPEAT(5) spin(1);
    CU(cuProfilerStart());
  }
  if (IS(what, "suspend")) REQUIRE(profiler.suspend_budget(1) == KERNTALLY_OK);
  if (IS(what, "snapshot")) REQUIRE(profiler.snapshot("snapshot", 0) == KERNTALLY_OK);
  if (IS(what, "bystander")) run_thread(stand_by, NULL);
  if (IS(what, "capture")) {
    CUstream stream = new_stream();
    begin_capture(stream);
    REPEAT(5) spin_on(stream, 1);
    end_capture(stream);
  }
  if (IS(what, "exit")) printf("%ld 1\n", steps), exit(0);
}

// Returns whether it was a repeat.
static int step(int is_odd) {
  int is_repeat;
  RANGE("step") {
    steps++, is_repeat = is_in_repeat();
    is_odd = is_odd && (is_repeat || odd_steps);
    RANGE("forward") REPEAT(3) RANGE("layer") REPEAT(8) CU(launch(i, 1, 1));
    if (is_odd) do_odd_thing();
    RANGE(is_odd && IS(what, "rename") ? "other" : "backward") sem_post(&asked), sem_wait(&done);
    RANGE("host") wait_for_gpu();
  }
  return is_repeat;
}

int main(int count, char **arguments) {
  what = arguments[count - 1];
  start_gpu();
  found_launch = LOOK_UP(cuLaunchKernel), found_extended = LOOK_UP(cuLaunchKernelEx);
  CU(cuProfilerStart());
  start_thread(autograd, NULL);
  alarm(60);
  for (int repeats = 0; repeats < 300;) repeats += step(0);
  while (!odd_steps) step(1);
  REPEAT(300) {
    char epoch[32];
    sprintf(epoch, "epoch %ld", i / 30);
    if (IS(what, "epochs")) nvtxDomainRangePushEx(nvtxDomainCreateA("run"), (nvtxEventAttributes_t[]){named(epoch)});
    step(IS(what, "more-again"));
    if (IS(what, "epochs")) nvtxDomainRangePop(nvtxDomainCreateA("run"));
  }
  printf("%ld %ld\n", steps, odd_steps);
}
