// Ends while five threads are still launching. Usage: busy_exit exit|SIGTERM|wait
#include "gpu.h"

#include <signal.h>

static void *launch_for_ever(void *unused) {
  cuCtxSetCurrent(context);
  for (CUstream stream = new_stream();;) RANGE("busy") {
    REPEAT(20) try_launch(spin_kernel, stream, 1);
    cuStreamSynchronize(stream);
  }
  return unused;
}

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  start_gpu();
  pthread_t last = 0;
  REPEAT(5) last = start_thread(launch_for_ever, NULL);
  usleep(30000 + getpid() % 20 * 1000);
  if (IS(arguments[1], "SIGTERM")) pthread_kill(last, SIGTERM);
  if (!IS(arguments[1], "exit")) sleep(60);
  return 3;
}
