// Waves of threads that each launch in a range, then exit. Prints the resident kilobytes at each
// quarter. Usage: threads WAVES THREADS LAUNCHES
#include "gpu.h"

static long launches;

static void *work(void *stream) {
  CU(cuCtxSetCurrent(context));
  REPEAT(launches) RANGE("work") spin_on(stream, 0);
  return NULL;
}

int main(int count, char **arguments) {
  REQUIRE(count == 4);
  long waves = atol(arguments[1]), width = atol(arguments[2]);
  launches = atol(arguments[3]);
  start_gpu();
  pthread_t threads[width];
  CUstream streams[width];
  REPEAT(width) streams[i] = new_stream();
  for (long wave = 1; wave <= waves; wave++) {
    REPEAT(width) threads[i] = start_thread(work, streams[i]);
    REPEAT(width) pthread_join(threads[i], NULL);
    if (4 * wave % waves == 0) printf("%ld\n", resident_kilobytes());
  }
  wait_for_gpu();
}
