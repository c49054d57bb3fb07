// What must not be harmed when CUPTI is detached and attached again. Usage: detaching CASE
#include "gpu.h"

static struct kerntally profiler;
static CUstream stream, other;

static void finish(CUstream which) { CU(cuStreamSynchronize(which)); }

static void detach(void) {
  set_paused(1);
  while (!is_detached()) usleep(1000);
}

// Under a budget, which a program that waits for each short kernel exceeds.
static void launch_until_a_gap(void) {
  RANGE("warm") while (!is_detached()) spin_on(stream, 1), finish(stream);
}

static CUgraphExec graph_of(const char *name, uint64_t microseconds) {
  begin_capture(stream);
  RANGE(name) spin_on(stream, microseconds);
  return instantiate(end_capture(stream));
}

static void replay(const char *name, CUgraphExec instance) {
  RANGE(name) CU(cuGraphLaunch(instance, stream));
  finish(stream);
}

// Attaching or detaching would make these launches wait for the long kernel.
static void launch_beside_the_long_kernel(void) {
  REPEAT(20) spin_on(stream, 10), finish(stream), usleep(5000);
  REQUIRE(cuStreamQuery(other) == CUDA_ERROR_NOT_READY);
}

static void long_kernel_at_a_pause(void) {
  RANGE("long") spin_on(other, 1500000);
  set_paused(1);
  launch_beside_the_long_kernel();
  REQUIRE(!is_detached());
  finish(other);
  while (!is_detached()) finish(other), usleep(1000);
}

static void long_kernel_at_a_resume(void) {
  detach();
  spin_on(other, 3500000);
  REQUIRE(profiler.resume() == KERNTALLY_TIMED_OUT);
  launch_beside_the_long_kernel();
  finish(other);
  set_paused(0);
  RANGE("after") spin_on(stream, 100);
}

static void *pause_and_wait(void *unused) { return set_paused(1), usleep(100000), unused; }

static void capture_on_another_thread(void) {
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  RANGE("first") spin_on(stream, 100);
  run_thread(pause_and_wait, NULL);
  RANGE("second") spin_on(stream, 200);
  CUgraphExec instance = instantiate(end_capture(stream));
  detach(), set_paused(0);
  replay("replay", instance);
}

static void capture_that_is_abandoned(void) {
  CUstream abandoned = new_stream();
  CU(cuStreamBeginCapture(abandoned, CU_STREAM_CAPTURE_MODE_RELAXED));
  spin_on(abandoned, 100);
  CU(cuStreamDestroy(abandoned));
  detach();
}

static void *wait_for_the_other_stream(void *unused) { return cuCtxSetCurrent(context), finish(other), unused; }

static void thread_cancelled_in_a_call(void) {
  spin_on(other, 300000);
  pthread_t waiting = start_thread(wait_for_the_other_stream, NULL);
  usleep(50000);
  pthread_cancel(waiting), pthread_join(waiting, NULL);
  finish(other), detach();
}

static void capture_in_a_pause(void) {
  CUgraphExec early = graph_of("early", 100);
  replay("before", early);
  detach();
  replay("paused", early);
  CUgraphExec late = graph_of("late", 200);
  detach(), set_paused(0);
  replay("after", early), replay("after", late);
}

static void copies_in_a_graph(void) {
  CUdeviceptr from = zeros(4096), to = zeros(4096);
  begin_capture(stream);
  for (size_t bytes = 1; bytes < 4 << 20; bytes *= 8) {
    spin_on(stream, 10);
    CU(cuMemcpyDtoDAsync(to, from, bytes, stream));
    CU(cuMemcpyDtoDAsync(to + 1, from + 1, bytes + 3, stream));
    CU(cuMemsetD8Async(to + 1, 0, bytes, stream));
  }
  CUgraphExec instance = instantiate(end_capture(stream));
  replay("before", instance);
  detach(), set_paused(0);
  replay("after", instance);
}

// CUPTI cannot be brought back for it, and the old instance's handle may be used again.
static void capture_beside_a_long_kernel(void) {
  CUgraphExec instance = graph_of("old", 100);
  detach();
  spin_on(other, 1500000);
  CU(cuGraphExecDestroy(instance));
  instance = graph_of("new", 200);
  finish(other), set_paused(0);
  replay("after", instance);
}

static __typeof__(cuLaunchKernelEx) *launch_extended;

static CUresult with_config(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
                            CUstream on, void **arguments, void **extra) {
  CUlaunchConfig config = {gx, gy, gz, bx, by, bz, shared, on, NULL, 0};
  return launch_extended(&config, kernel, arguments, extra);
}

// It launches before and after `change`. Each way also makes a launch that fails, and the query that a
// library makes before a launch.
static void launch_in_each_way(void (*change)(void)) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  __typeof__(cuGetProcAddress) *get = dlsym(driver, "cuGetProcAddress_v2");
  __typeof__(cuOccupancyMaxActiveBlocksPerMultiprocessor) *ask = LOOK_UP(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  __typeof__(cuLaunchKernel) *launchers[] = {cuLaunchKernel, LOOK_UP(cuLaunchKernel), NULL, dlsym(driver, "cuLaunchKernel_ptsz"), with_config};
  CU(get("cuLaunchKernel", (void **)&launchers[2], 12000, 0, NULL));
  launch_extended = LOOK_UP(cuLaunchKernelEx);
  REQUIRE(!dlsym(driver, "cuLaunchKernel_v99") && dlerror());
  REQUIRE(!dlsym(RTLD_DEFAULT, "cuStreamBeginRecaptureToGraph") == !dlsym(driver, "cuStreamBeginRecaptureToGraph"));
  const char *names[] = {"linked", "dlsym", "cuGetProcAddress", "per thread", "extended"};
  uint64_t duration = 20000;
  void *arguments[] = {&duration};
  for (int round = 0; round < 2; round++) {
    for (int way = 0; way < 5; way++) RANGE(names[way]) {
      int blocks = 0;
      CU(ask(&blocks, spin_kernel, 32, 0));
      REQUIRE(blocks > 0);
      REPEAT(10) CU(launchers[way](spin_kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
      if (round == 1) REQUIRE(launchers[way](spin_kernel, 1, 1, 1, 2048, 1, 1, 0, stream, arguments, NULL) == CUDA_ERROR_INVALID_VALUE);
    }
    if (round == 0) change();
  }
}

static void each_way_in_a_gap(void) { launch_in_each_way(launch_until_a_gap); }
static void each_way_in_a_pause(void) { launch_in_each_way(detach); }

static void *end_range(void *id) { return nvtxRangeEnd((nvtxRangeId_t)id), NULL; }

// Each sleep is long enough for the pause to stop reading the clock.
static void ranges_in_a_pause(void) {
  RANGE("across") detach(), usleep(200000);
  nvtxRangeId_t request = nvtxRangeStartA("request");
  usleep(200000);
  RANGE("closed") spin_on(stream, 100);
  run_thread(end_range, (void *)request);
  RANGE("outer") {
    usleep(200000);
    RANGE("inner") {
      set_paused(0);
      RANGE("sleep") usleep(20000);
      spin_on(stream, 100);
    }
  }
}

// As in cuBLAS, whose products have one grid for any size, and often follow a memset.
static void product(CUdeviceptr values, unsigned size) {
  RANGE("input") increment_on(stream, values, size);
  CU(cuMemsetD8Async(values, 0, 4, stream));
  RANGE("product") spin_on(stream, 100 * size);
}

static void sizes_behind_a_memset(void) {
  CUdeviceptr values = zeros(4);
  REPEAT(5) product(values, 1), product(values, 4);
  launch_until_a_gap();
  REPEAT(10) product(values, 4);
}

// Another thread is inside a wrapper meanwhile.
static void launch_round_the_wrappers(void) {
  __typeof__(cuLaunchKernel) *launch = glibcs_dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuLaunchKernel");
  spin_on(other, 200000);
  pthread_t waiting = start_thread(wait_for_the_other_stream, NULL);
  usleep(20000);
  uint64_t duration = 1000;
  void *arguments[] = {&duration};
  CU(launch(spin_kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
  pthread_join(waiting, NULL);
  finish(stream), set_paused(1);
}

// A profiler that goes round kerntally and stops turns kernel records off, which are kind 10.
static void timing_turned_off_by_another(void) {
  CUgraphExec instance = graph_of("layer", 100);
  replay("timed", instance);
  REQUIRE(profiler.flush(2000) == KERNTALLY_OK);
  void *cupti = dlopen(getenv("KERNTALLY_CUPTI"), RTLD_LAZY | RTLD_NOLOAD);
  int (*disable)(int) = glibcs_dlsym(cupti, "cuptiActivityDisable");
  REQUIRE(disable(10) == 0);
  replay("untimed", instance);
  set_paused(1), usleep(200000);
  replay("paused", instance);
}

static void module_beside_a_long_kernel(void) {
  detach();
  spin_on(other, 1500000);
  communication_kernel();
  finish(other), set_paused(0);
  replay("after", graph_of("layer", 100));
}

static void many_pauses(void) {
  REPEAT(60) {
    RANGE("step") spin_on(stream, 100);
    finish(stream), set_paused(1), set_paused(0);
  }
}

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  profiler = kerntally_load(NULL);
  start_gpu();
  stream = new_stream(), other = new_stream();
#define CASE(name) if (IS(arguments[1], #name)) name()
  CASE(long_kernel_at_a_pause);
  CASE(long_kernel_at_a_resume);
  CASE(capture_on_another_thread);
  CASE(capture_that_is_abandoned);
  CASE(thread_cancelled_in_a_call);
  CASE(capture_in_a_pause);
  CASE(copies_in_a_graph);
  CASE(capture_beside_a_long_kernel);
  CASE(each_way_in_a_gap);
  CASE(each_way_in_a_pause);
  CASE(ranges_in_a_pause);
  CASE(sizes_behind_a_memset);
  CASE(launch_round_the_wrappers);
  CASE(timing_turned_off_by_another);
  CASE(module_beside_a_long_kernel);
  CASE(many_pauses);
  wait_for_gpu();
}
