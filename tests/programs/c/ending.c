// Ends in the way named, inside a range, with a kernel still running. Usage: ending WAY [PROGRAM]
#include "gpu.h"

#include <fcntl.h>
#include <signal.h>

int main(int count, char **arguments) {
  const char *way = arguments[1], *next = count > 2 ? arguments[2] : "";
  signal(SIGINT, SIG_DFL);
  start_gpu();
  nvtxRangePushA("work");
  REPEAT(10) spin(10);
  spin(100000);

  if (IS(way, "exit")) exit(3);
  if (IS(way, "reset")) CU(cuDevicePrimaryCtxReset(0));
  if (IS(way, "_exit")) _exit(3);
  if (IS(way, "_Exit")) _Exit(3);
  if (IS(way, "quick_exit")) quick_exit(3);
  if (IS(way, "SIGTERM")) raise(SIGTERM);
  if (IS(way, "SIGINT")) raise(SIGINT);
  if (IS(way, "handler")) signal(SIGUSR1, _exit), raise(SIGUSR1);

  // More arguments than fit in registers. The shell exits with their number.
#define WORDS "sh", "-c", "exit $#", "0", "1", "2", "3", NULL
  char *words[] = {WORDS};
  if (IS(way, "execl")) execl(next, WORDS);
  if (IS(way, "execle")) execle(next, WORDS, environ);
  if (IS(way, "execlp")) execlp(next, WORDS);
  if (IS(way, "execv")) execv(next, words);
  if (IS(way, "execve")) execve(next, words, environ);
  if (IS(way, "execvp")) execvp(next, words);
  if (IS(way, "execvpe")) execvpe(next, words, environ);
  if (IS(way, "fexecve")) fexecve(open(next, O_RDONLY), words, environ);
  if (strstr(way, "exec")) RANGE("after") spin(10);
  return 3;
}
