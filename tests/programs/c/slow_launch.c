// In a pause, a thread is inside a launch call that was looked up by name. The program then resumes,
// or cancels that thread. It needs the stand-in and -fexceptions. Usage: slow_launch resume|cancel
#include "gpu.h"

#include <stdatomic.h>

static atomic_int is_launching, has_left;

static void leave(int *unused) { has_left = !*unused; }

static void *launch_slowly(void *microseconds) {
  __typeof__(cuLaunchKernel) *launch = LOOK_UP(cuLaunchKernel);
  CU(cuCtxSetCurrent(context));
  CUfunction slow = kernel("slow_call");
  uint64_t duration = 1000 * (uint64_t)microseconds;
  __attribute__((cleanup(leave))) int guard = 0;
  is_launching = 1;
  CU(launch(slow, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&duration}, NULL));
  return NULL;
}

int main(int count, char **arguments) {
  int cancels = IS(arguments[count - 1], "cancel");
  start_gpu();
  set_paused(1);
  while (!is_detached()) usleep(1000);
  pthread_t thread = start_thread(launch_slowly, (void *)(cancels ? 60000000L : 300000L));
  while (!is_launching) usleep(1000);
  usleep(50000);
  if (cancels) pthread_cancel(thread);
  else while (kerntally_load(NULL).resume() != KERNTALLY_OK) {}
  pthread_join(thread, NULL);
  printf("left %d\n", has_left);
  RANGE("after") spin(100);
  wait_for_gpu();
}
