// Works, idles for longer than a save takes, says so, and dies of a signal. Usage: crash SIGNAL|_exit
#include "gpu.h"

#include <signal.h>

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  start_gpu();
  nvtxRangePushA("train");
  REPEAT(20) RANGE("step") spin(10);
  wait_for_gpu();
  sleep(2);
  printf("%d\n", getpid());
  fflush(stdout);
  if (IS(arguments[1], "_exit")) _exit(3);
  raise(atoi(arguments[1]));
  pause();
}
