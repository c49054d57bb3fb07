// A thread makes an NVTX call while a fork holds the locks of the handles that two tools share.
// Meanwhile the process is stopped, or that thread cannot read the clock. Usage: contended stop|panic
#include "gpu.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static const char *way;
static nvtxDomainHandle_t domain;
static sem_t is_held;

static void in_range(const char *name) {
  nvtxEventAttributes_t attributes = named(name);
  nvtxDomainRangePushEx(domain, &attributes);
  nvtxDomainRangePop(domain);
}

static void *contend(void *unused) {
  sem_wait(&is_held);
  prctl(PR_SET_NAME, "no clock");
  // With no domain, the other tool needs none of the handles that a panic would keep from it.
  if (IS(way, "panic")) nvtxRangeEnd(nvtxRangeStartA("during"));
  else in_range("during");
  return unused;
}

// It is registered first, and so runs last.
static void before_fork(void) {
  sem_post(&is_held);
  usleep(50000);
  if (IS(way, "stop")) puts("stopping"), fflush(stdout), raise(SIGSTOP), usleep(50000);
}

static void register_first(void) { pthread_atfork(before_fork, NULL, NULL); }

// This runs before any library's constructor, where kerntally registers its own handlers.
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = register_first;

int main(int count, char **arguments) {
  REQUIRE(count == 2);
  way = arguments[1];
  sem_init(&is_held, 0, 0);
  printf("%d\n", getpid());
  domain = nvtxDomainCreateA("io");
  in_range("before");
  pthread_t thread = start_thread(contend, NULL);
  if (fork() == 0) _exit(0);
  wait(NULL);
  pthread_join(thread, NULL);
  in_range("after");
}
