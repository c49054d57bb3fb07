/* Control of kerntally from inside the profiled program. docs/running.md introduces it.
 *
 * A program need not link to libkerntally.so. `kerntally_load` finds it at run time, and gives
 * functions that do nothing where it is absent:
 *
 *   struct kerntally profiler = kerntally_load(NULL);
 *   profiler.activate("out");
 *
 * Any thread may call them, but not from inside a CUDA callback or a signal handler. Each returns a
 * `kerntally_status`, waits only a bounded time, and synchronises nothing.
 */
#ifndef KERNTALLY_H
#define KERNTALLY_H

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum kerntally_status {
  KERNTALLY_OK = 0,
  /* The library is absent or not active, or KERNTALLY=0 or an internal error has turned it off. */
  KERNTALLY_OFF = 1,
  /* Kernels or a write were still running, or another thread stayed inside a launch or copy call for
   * two seconds. What could be done has been, and a switch follows as soon as it can. */
  KERNTALLY_TIMED_OUT = 2,
  /* These two come with a line on standard error, or a count in the report. */
  KERNTALLY_INVALID = 3,
  KERNTALLY_FAILED = 4
};

/* Starts recording, with results in the folder `output`. Under a launcher, and the second time, that
 * is ignored; null stands for KERNTALLY_OUTPUT or else ./kerntally-out.
 *
 * Call it before the program's first NVTX call, since NVTX looks for a tool only once. CUDA may have
 * started, but no other thread may be launching. A pause stays in force. */
int kerntally_activate(const char *output);

/* Waits for running kernels, stops recording and sampling, and writes the results so far. Call it
 * before `exec` or `_exit`, which only a preloaded library sees. KERNTALLY_OK means that they are
 * written. After the next `kerntally_activate`, snapshots start afresh. */
int kerntally_deactivate(void);

/* Stops recording, and turns kernel timing off. Kernels that were launched before still count. Wait
 * for CUDA graphs first: a replay that is still running is not timed. */
int kerntally_pause(void);

/* Records again. Whatever is launched after it returns KERNTALLY_OK is recorded. */
int kerntally_resume(void);

/* With 1, every kernel is timed in spite of --budget, until the next call with 0. The budget's windows
 * then go on where they were. */
int kerntally_suspend_budget(int suspend);

/* Waits until the kernels that have been launched are in the totals, and saves the profile. */
int kerntally_flush(unsigned timeout_ms);

/* Waits for running kernels up to --exit-timeout, and writes what was recorded since the last reset
 * in `folder`, or in `folder`/rank-N for one of several ranks. It replaces an earlier snapshot there.
 * With `reset`, the next snapshot starts here. The run's own totals stay whole. */
int kerntally_snapshot(const char *folder, int reset);

/* Starts a fresh collection of hardware metrics, in place of any earlier one. */
int kerntally_enable_hardware(void);

/* Waits for running kernels, takes a last sample, and stops. */
int kerntally_disable_hardware(void);

/* Reports a value of the program's own, under the ranges that are open on this thread. */
int kerntally_gauge(const char *name, double value);

/* Those functions, none of them null. */
struct kerntally {
  int is_loaded;
  int (*activate)(const char *output);
  int (*deactivate)(void);
  int (*pause)(void);
  int (*resume)(void);
  int (*flush)(unsigned timeout_ms);
  int (*snapshot)(const char *folder, int reset);
  int (*enable_hardware)(void);
  int (*disable_hardware)(void);
  int (*gauge)(const char *name, double value);
  int (*suspend_budget)(int suspend);
};

static inline int kerntally_absent(void) { return KERNTALLY_OFF; }
static inline int kerntally_absent_activate(const char *output) { return (void)output, KERNTALLY_OFF; }
static inline int kerntally_absent_flush(unsigned timeout_ms) { return (void)timeout_ms, KERNTALLY_OFF; }
static inline int kerntally_absent_snapshot(const char *folder, int reset) { return (void)folder, (void)reset, KERNTALLY_OFF; }
static inline int kerntally_absent_suspend(int suspend) { return (void)suspend, KERNTALLY_OFF; }
static inline int kerntally_absent_gauge(const char *name, double value) { return (void)name, (void)value, KERNTALLY_OFF; }

/* Leaves `function` as it is if the library lacks that one. */
static inline int kerntally_find(void *library, const char *name, void *function) {
  void *address = library ? dlsym(library, name) : NULL;
  if (address) memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* Takes the copy that a launcher chose, else $KERNTALLY_LIBRARY, else `path`, else the
 * libkerntally.so on the loader's path. `path` may be null. Loading starts nothing. */
static inline struct kerntally kerntally_load(const char *path) {
  struct kerntally found = {0, kerntally_absent_activate, kerntally_absent, kerntally_absent, kerntally_absent,
                            kerntally_absent_flush, kerntally_absent_snapshot, kerntally_absent, kerntally_absent,
                            kerntally_absent_gauge, kerntally_absent_suspend};
  const char *injected = getenv("NVTX_INJECTION64_PATH");
  const char *places[] = {injected && strstr(injected, "libkerntally") ? injected : NULL,
                          getenv("KERNTALLY_LIBRARY"), path, "libkerntally.so"};
  void *library = dlopen(NULL, RTLD_LAZY);
  size_t next = 0;
  while (!(found.is_loaded = kerntally_find(library, "kerntally_pause", &found.pause))) {
    if (next == sizeof places / sizeof *places) return found;
    library = places[next] && *places[next] ? dlopen(places[next], RTLD_LAZY) : NULL;
    next++;
  }
  kerntally_find(library, "kerntally_activate", &found.activate);
  kerntally_find(library, "kerntally_deactivate", &found.deactivate);
  kerntally_find(library, "kerntally_resume", &found.resume);
  kerntally_find(library, "kerntally_flush", &found.flush);
  kerntally_find(library, "kerntally_snapshot", &found.snapshot);
  kerntally_find(library, "kerntally_enable_hardware", &found.enable_hardware);
  kerntally_find(library, "kerntally_disable_hardware", &found.disable_hardware);
  kerntally_find(library, "kerntally_gauge", &found.gauge);
  kerntally_find(library, "kerntally_suspend_budget", &found.suspend_budget);
  return found;
}

#ifdef __cplusplus
}
#endif

#endif
