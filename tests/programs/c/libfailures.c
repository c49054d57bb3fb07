// Preloaded, it makes things fail while a file exists. With `full` or `stalled`, a write to a profile
// fails or never returns. With `no clock` the drain thread cannot read the time, and panics, as a
// thread of that name always does. With `slow drain` the drain thread is held up. With `hung`, minutes
// pass in moments for a thread called `fast clock`. `no readv` and `no pipes` refuse those calls.
// With `suspended`, a minute passes between any two moments of the thread that saves.
#include "gpu.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

ssize_t write(int file, const void *data, size_t size) {
  if (size > 8 && memcmp(data, "KRNTALLY", 8) == 0) {
    if (access("full", F_OK) == 0) return errno = ENOSPC, -1;
    if (access("stalled", F_OK) == 0) close(creat("a write is stuck", 0600)), sleep(1000);
  }
  return syscall(SYS_write, file, data, size);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  char thread[16];
  prctl(PR_GET_NAME, thread);
  if (IS(thread, "kerntally-drain") && access("no clock", F_OK) == 0) return errno = EINVAL, -1;
  if (IS(thread, "no clock")) return errno = EINVAL, -1;
  while (IS(thread, "kerntally-drain") && access("slow drain", F_OK) == 0) usleep(10000);
  int status = syscall(SYS_clock_gettime, clock, now);
  // A call that succeeds may do this too.
  if (IS(thread, "sets errno")) errno = EINTR;
  static time_t ahead;
  if (IS(thread, "fast clock") && clock == CLOCK_MONOTONIC && access("hung", F_OK) == 0) now->tv_sec += ahead += 60;
  if (IS(thread, "kerntally-write") && clock == CLOCK_MONOTONIC && access("suspended", F_OK) == 0) now->tv_sec += ahead += 60;
  return status;
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *to, unsigned long to_count, const struct iovec *from,
                         unsigned long from_count, unsigned long flags) {
  if (access("no readv", F_OK) == 0) return errno = EPERM, -1;
  return syscall(SYS_process_vm_readv, pid, to, to_count, from, from_count, flags);
}

int pipe2(int ends[2], int flags) {
  char thread[16];
  prctl(PR_GET_NAME, thread);
  if (IS(thread, "kerntally-count") && access("no pipes", F_OK) == 0) return errno = EMFILE, -1;
  return syscall(SYS_pipe2, ends, flags);
}
