// Its SIGTERM handlers pass the signal on to the one they replaced, as many runtimes do. One is
// installed before the profiler starts, and one after.
#include "gpu.h"

#include <signal.h>

static volatile sig_atomic_t handled;
static void (*replaced)(int);

static void on_signal(int number) {
  handled++;
  if (replaced != SIG_DFL) replaced(number);
}

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  if (IS(arguments[1], "before")) replaced = signal(SIGTERM, on_signal);
  start_gpu();
  if (IS(arguments[1], "after")) replaced = signal(SIGTERM, on_signal);
  if (IS(arguments[1], "pid 1")) REQUIRE(getpid() == 1 && ++handled);
  raise(SIGTERM);
  RANGE("survived") spin(10);
  return handled != 1;
}
