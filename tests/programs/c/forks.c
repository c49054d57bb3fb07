// Forks with ranges open: before CUDA starts, then often while the profiler is flushing.
#include "gpu.h"

#include <sys/wait.h>

static void wait_for(pid_t child) {
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("kept");
  nvtxRangeId_t started = nvtxRangeStartA("started");
  nvtxRangePushA("pushed");
  pid_t child = fork();
  if (child == 0) {
    start_gpu();
    nvtxEventAttributes_t range = named("child");
    nvtxDomainRangePushEx(domain, &range);
    spin(10);
    nvtxRangeEnd(started);
    exit(nvtxRangePop());
  }
  wait_for(child);

  start_gpu();
  REPEAT(40) {
    REPEAT(50) spin(10);
    if (i % 2 && (child = vfork()) == 0) execl("/bin/true", "true", NULL), _exit(1);
    if (i % 2 == 0 && (child = fork()) == 0) i % 4 ? _exit(nvtxRangePop()) : exit(0);
    wait_for(child);
    usleep(5000);
  }
}
