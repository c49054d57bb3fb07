// Two threads train at once on their own streams, sharing one autograd thread as in PyTorch. A
// prefetch thread has a range open throughout, and an unrelated thread has none.
// Usage: backward [captured]
#include "gpu.h"

#include <semaphore.h>

struct trainer {
  const char *name;
  CUstream stream;
  sem_t done;
};

static int requests[2], is_captured;

static void *autograd(void *unused) {
  pthread_setname_np(pthread_self(), "pt_autograd_0");
  CU(cuCtxSetCurrent(context));
  for (struct trainer *trainer; read(requests[0], &trainer, sizeof trainer) > 0; sem_post(&trainer->done))
    REPEAT(4) RANGE("MulBackward0, seq = 12") spin_on(trainer->stream, 10);
  return unused;
}

static void step(struct trainer *trainer) {
  RANGE("forward") spin_on(trainer->stream, 10);
  RANGE("backward") {
    REQUIRE(write(requests[1], &trainer, sizeof trainer) > 0);
    sem_wait(&trainer->done);
  }
}

static void *train(void *name) {
  CU(cuCtxSetCurrent(context));
  struct trainer trainer = {.name = name, .stream = new_stream()};
  sem_init(&trainer.done, 0, 0);
  if (!is_captured) {
    RANGE(name) REPEAT(50) step(&trainer);
    return NULL;
  }
  begin_capture(trainer.stream);
  step(&trainer);
  CUgraphExec instance = instantiate(end_capture(trainer.stream));
  RANGE(name) REPEAT(50) CU(cuGraphLaunch(instance, trainer.stream));
  return NULL;
}

static void *bystander(void *range) {
  CU(cuCtxSetCurrent(context));
  CUstream stream = new_stream();
  if (range) nvtxRangePushA(range);
  REPEAT(100) spin_on(stream, 10), usleep(20);
  return NULL;
}

int main(int count, char **arguments) {
  is_captured = count > 1 && IS(arguments[1], "captured");
  start_gpu();
  REQUIRE(pipe(requests) == 0);
  start_thread(autograd, NULL);
  pthread_t threads[] = {start_thread(bystander, "prefetch"), start_thread(bystander, NULL),
                         start_thread(train, "first"), start_thread(train, "second")};
  REPEAT(4) pthread_join(threads[i], NULL);
}
