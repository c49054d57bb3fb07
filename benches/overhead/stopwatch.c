// Times the way from a program's call to the driver and back, without the driver's own time. It is
// for x86-64, and for a program whose threads take turns to call.
#include <stdint.h>
#include <x86intrin.h>

#define PARAMETERS W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k, W l
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l
#define OWN_PAGE __attribute__((aligned(4096)))
// A longer way was interrupted.
#define MAX_TICKS 20000

typedef uintptr_t W;
typedef W (*Function)(PARAMETERS);
typedef W (*Hook)(W, W);

// For each wrapper of CUDA's or hook of NVTX's: what is to be timed, and the driver's function.
struct {
  Function timed, driver;
} routes[500];
// In CUDA's calls and in NVTX's.
uint64_t ticks[2];
static Function driver;
static uint64_t in_driver;

uint64_t now(void) {
  _mm_lfence();
  uint64_t count = __rdtsc();
  _mm_lfence();
  return count;
}

// Stands for the driver at the far end of each route.
W inner(PARAMETERS) {
  uint64_t began = now();
  W status = driver(ARGUMENTS);
  in_driver = now() - began;
  return status;
}

static W add(int which, uint64_t spent, W result) {
  ticks[which] += spent < MAX_TICKS ? spent : MAX_TICKS;
  return result;
}

static __attribute__((noinline)) W outer(int route, PARAMETERS) {
  Function timed = routes[route].timed;
  if (!(driver = routes[route].driver)) {
    uint64_t began = now();
    W result = timed ? ((Hook)timed)(a, b) : 0;
    return add(1, now() - began, result);
  }
  uint64_t began = now();
  W status = timed(ARGUMENTS);
  return add(0, now() - began - in_driver, status);
}

// Digits come after a 1, or they would be octal.
#define TEN(m, n) m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7) m(n##8) m(n##9)
#define HUNDRED(m, n) \
  TEN(m, n##0) TEN(m, n##1) TEN(m, n##2) TEN(m, n##3) TEN(m, n##4) \
  TEN(m, n##5) TEN(m, n##6) TEN(m, n##7) TEN(m, n##8) TEN(m, n##9)
#define EACH(m) HUNDRED(m, 10) HUNDRED(m, 11) HUNDRED(m, 12) HUNDRED(m, 13) HUNDRED(m, 14)
#define DEFINE(n) static W entry##n(PARAMETERS) { return outer(n - 1000, ARGUMENTS); }
#define NAME(n) entry##n,

EACH(DEFINE)
Function entries[] = {EACH(NAME)};

// The floor: a gate that only shows that a call is inside, and a hook that does nothing.
static volatile struct OWN_PAGE {
  int is_inside, is_closed;
  Function next;
} gate = {.next = inner};

OWN_PAGE W bare_gate(PARAMETERS) {
  gate.is_inside = 1;
  if (gate.is_closed) __builtin_trap();
  W status = gate.next(ARGUMENTS);
  gate.is_inside = 0;
  return status;
}

W empty_hook(void) { return 0; }
