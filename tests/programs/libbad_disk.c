// Preloaded. While the file `full` or `stalled` exists, a write to a profile fails or never returns.
#include "gpu.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>

ssize_t write(int file, const void *data, size_t size) {
  if (size > 8 && memcmp(data, "KRNTALLY", 8) == 0) {
    if (access("full", F_OK) == 0) return errno = ENOSPC, -1;
    if (access("stalled", F_OK) == 0) close(creat("a write is stuck", 0600)), sleep(1000);
  }
  return syscall(SYS_write, file, data, size);
}
