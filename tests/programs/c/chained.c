// Handles SIGTERM once the profiler has started, and then raises it. Usage: chained WAY [FUNCTION]
#include "gpu.h"

#include <signal.h>
#include <sys/prctl.h>

typedef void (*handler)(int);
static const char *way, *function;
static handler replaced;

static handler set(handler new) {
  if (IS(function, "sigaction")) {
    struct sigaction action = {.sa_handler = new}, old;
    REQUIRE(sigaction(SIGTERM, &action, &old) == 0);
    return old.sa_handler;
  }
  return ((handler(*)(int, handler))dlsym(RTLD_DEFAULT, function))(SIGTERM, new);
}

static void on_signal(int number) {
  if (replaced != SIG_DFL) replaced(number);
  else if (IS(way, "dies")) set(SIG_DFL), raise(number);
  else puts("found the default");
}

int main(int count, char **arguments) {
  way = arguments[1], function = count > 2 ? arguments[2] : "signal";
  start_gpu();
  RANGE("before") spin(10);
  if (IS(way, "waits")) {
    prctl(PR_SET_NAME, "sets errno");
    wait_for_gpu();
    for (;;) pause();
  }
  replaced = set(on_signal);
  if (IS(way, "restores")) set(replaced);
  if (IS(way, "resets")) set(SIG_DFL);
  raise(SIGTERM);
  RANGE("survived") spin(10);
}
