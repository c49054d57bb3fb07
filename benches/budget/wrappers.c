// What kerntally adds to a launch while CUPTI is detached, and to a range. One process alternates between
// launches straight to the driver, launches through kerntally, and the first again with a range around each.
// Between launches it reads through memory, as a framework does, so that kerntally's data leave the nearest cache.
// Prints the two mean differences in nanoseconds, each with half the width of its 95% interval.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <math.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <time.h>

enum { ROUNDS = 1000, LAUNCHES = 40, TOUCHED_BYTES = 256 << 10, IS_DETACHED = 4 };

static const char PTX[] = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }\n";
static volatile char memory[TOUCHED_BYTES];
static CUfunction kernel;

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * now.tv_sec + now.tv_nsec;
}

static double time_launches(__typeof__(cuLaunchKernel) *launch, int has_ranges) {
  double spent = 0;
  for (int i = 0; i < LAUNCHES; i++) {
    for (int at = 0; at < TOUCHED_BYTES; at += 64) memory[at]++;
    double start = now_ns();
    if (has_ranges) nvtxRangePushA("step");
    launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    if (has_ranges) nvtxRangePop();
    spent += now_ns() - start;
  }
  cuCtxSynchronize();
  return spent / LAUNCHES;
}

int main(void) {
  CUcontext context;
  CUmodule module;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
  if (cuModuleLoadData(&module, PTX) || cuModuleGetFunction(&kernel, module, "empty")) return 1;
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void *(*glibcs_dlsym)(void *, const char *) = dlsym(dlopen("libdl.so.2", RTLD_LAZY), "dlsym");
  void *wrapped = dlsym(driver, "cuLaunchKernel"), *direct = glibcs_dlsym(driver, "cuLaunchKernel");
  int (*state)(void) = dlsym(RTLD_DEFAULT, "kerntally_python_state");
  for (int tries = 0; !(state() & IS_DETACHED); tries++) {
    if (tries == 10000) return fputs("CUPTI was never detached\n", stderr), 1;
    time_launches(wrapped, 1);
  }

  double sums[2] = {0}, squares[2] = {0};
  for (int round = 0; round < ROUNDS; round++) {
    for (int is_range = 0; is_range < 2; is_range++) {
      double before = time_launches(direct, 0), with = 0;
      for (int twice = 0; twice < 2; twice++) with += time_launches(is_range ? direct : wrapped, is_range);
      double added = (with - before - time_launches(direct, 0)) / 2;
      sums[is_range] += added, squares[is_range] += added * added;
    }
  }
  if (!(state() & IS_DETACHED)) return fputs("a window opened\n", stderr), 1;
  for (int is_range = 0; is_range < 2; is_range++) {
    double mean = sums[is_range] / ROUNDS;
    printf("%.0f %.0f\n", mean, 1.96 * sqrt((squares[is_range] / ROUNDS - mean * mean) / (ROUNDS - 1)));
  }
}
