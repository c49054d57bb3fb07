// Preloaded into nsys, it makes that fail as it rarely does by itself, once its agent is running:
// "Local Endpoint is not available".

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockname(int socket, struct sockaddr *address, socklen_t *length) {
  struct sockaddr_storage peer;
  socklen_t size = sizeof peer;
  if (getpeername(socket, (struct sockaddr *)&peer, &size) == 0) return errno = ENOTCONN, -1;
  return syscall(SYS_getsockname, socket, address, length);
}
