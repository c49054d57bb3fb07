// Does what its arguments say, in order, and prints the status of each call to kerntally.
//
//   cuda                  starts CUDA            device:N       makes that device current
//   push:NAME  pop        a range                spin:MS        launches a kernel
//   sleep:MS   wait       the host; for the GPU  fork           a child does the rest; the parent waits
//   system:COMMAND        runs it                exec:PROGRAM   becomes it   cd:DIR
//   activate[:DIR]  deactivate  pause  resume  flush:MS  snapshot[:DIR]  reset:DIR  enable  disable
//   gauge[:NAME=VALUE]    nvml-forks:N  forks N children that each start NVML
#include "gpu.h"

#include <sys/wait.h>

static void fork_and_use_nvml(void) {
  int status;
  if (fork() == 0) {
    alarm(20);
    int (*start)(void) = dlsym(dlopen("libnvidia-ml.so.1", RTLD_LAZY), "nvmlInit_v2");
    _exit(start());
  }
  REQUIRE(wait(&status) > 0 && status == 0);
}

static int is_work(const char *verb, const char *value) {
  long number = value ? atol(value) : 0;
  int status;
  if (IS(verb, "cuda")) start_gpu();
  else if (IS(verb, "device")) {
    CU(cuDevicePrimaryCtxRetain(&context, number));
    CU(cuCtxSetCurrent(context));
  } else if (IS(verb, "push")) nvtxRangePushA(value);
  else if (IS(verb, "pop")) nvtxRangePop();
  else if (IS(verb, "spin")) spin(1000 * number);
  else if (IS(verb, "sleep")) usleep(1000 * number);
  else if (IS(verb, "wait")) wait_for_gpu();
  else if (IS(verb, "system")) REQUIRE(value && system(value) == 0);
  else if (IS(verb, "cd")) REQUIRE(value && chdir(value) == 0);
  else if (IS(verb, "exec")) REQUIRE(value && execlp(value, value, NULL) == 0);
  else if (IS(verb, "nvml-forks")) REPEAT(number) fork_and_use_nvml();
  else if (!IS(verb, "fork")) return 0;
  else if (fork() > 0) exit(wait(&status) < 0 || status != 0);
  return 1;
}

static int control(struct kerntally profiler, const char *verb, char *value) {
  if (IS(verb, "activate")) return profiler.activate(value);
  if (IS(verb, "deactivate")) return profiler.deactivate();
  if (IS(verb, "pause")) return profiler.pause();
  if (IS(verb, "resume")) return profiler.resume();
  if (IS(verb, "flush")) return profiler.flush(value ? atoi(value) : 0);
  if (IS(verb, "snapshot") || IS(verb, "reset")) return profiler.snapshot(value, IS(verb, "reset"));
  if (IS(verb, "enable")) return profiler.enable_hardware();
  if (IS(verb, "disable")) return profiler.disable_hardware();
  REQUIRE(IS(verb, "gauge"));
  char *equals = value ? strrchr(value, '=') : NULL;
  if (equals) *equals = 0;
  return profiler.gauge(value, equals ? atof(equals + 1) : 0);
}

int main(int count, char **arguments) {
  struct kerntally profiler = kerntally_load(NULL);
  REPEAT(count - 1) {
    char *value = strdup(arguments[i + 1]), *verb = strsep(&value, ":");
    if (!is_work(verb, value)) printf("%d\n", control(profiler, verb, value));
    fflush(stdout);
  }
}
