// The profilers of own_profiler.c. They use CUPTI as PyTorch's Kineto and plainer clients do.
// With LINKED the program is linked with CUPTI, and otherwise it loads GUESTS_CUPTI.
#pragma once

#include "gpu.h"

#include <cupti.h>
#include <cupti_range_profiler.h>
#include <stdatomic.h>
#include <time.h>

#ifdef LINKED
#define FUNCTION(name) name
#else
#define FUNCTION(name) ((__typeof__(&name))dlsym(dlopen(getenv("GUESTS_CUPTI"), RTLD_NOW), #name))
#endif
#define CUPTI(name, ...) REQUIRE(FUNCTION(name)(__VA_ARGS__) == CUPTI_SUCCESS)
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { EXTERNAL_ID = 77, MOST_KERNELS = 1 << 16 };

// What a profiler has got in one period. A name is read only when the period is printed.
static struct {
  int kernels, memsets, graphs, links, timely, launches;
  const char *names[MOST_KERNELS];
  uint64_t began, shortest;
} got;
static CUpti_SubscriberHandle subscriber;
static CUpti_ActivityKind kernel_kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
static uint64_t (*read_clock)(void);
static atomic_int loans, is_tearing_down, contexts;
// If set, they are called before a buffer is lent, and between turning records off and flushing.
static void (*before_lending)(void), (*before_flushing)(void);

// Like a processor's counter, it neither begins in 1970 nor counts nanoseconds.
static uint64_t ticks(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 3 * (now.tv_sec * 1000000000ull + now.tv_nsec);
}

static uint64_t cuptis_time(void) {
  uint64_t now;
  CUPTI(cuptiGetTimestamp, &now);
  return now;
}

// Small, so that a period needs several.
static void lend(uint8_t **buffer, size_t *size, size_t *most) {
  if (before_lending) before_lending();
  *buffer = malloc(*size = 16 << 10), *most = 0, loans++;
}

static void take(CUcontext unused, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
  CUpti_Activity *record = NULL;
  while (valid && FUNCTION(cuptiActivityGetNextRecord)(buffer, valid, &record) == CUPTI_SUCCESS) {
    if (record->kind == kernel_kind) {
      CUpti_ActivityKernel9 *ran = (void *)record;
      got.names[got.kernels++] = ran->name;
      got.timely += got.began < ran->start && ran->end < read_clock();
      if (ran->end - ran->start < got.shortest) got.shortest = ran->end - ran->start;
    }
    got.memsets += record->kind == CUPTI_ACTIVITY_KIND_MEMSET;
    CUpti_ActivityGraphTrace2 *graph = (void *)record;
    got.graphs += record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && graph->graphId && graph->end - graph->start >= 60000 && got.began < graph->start;
    got.links += record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION && ((CUpti_ActivityExternalCorrelation *)record)->externalId == EXTERNAL_ID;
  }
  free(buffer), loans--;
}

static void on_callback(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *details) {
  const CUpti_CallbackData *call = details;
  REQUIRE(data == &got);
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    contexts++;
  } else if (call->callbackSite == CUPTI_API_ENTER) {
    *call->correlationData = call->correlationId + 1ull;
  } else if (is_tearing_down) {
    if (atomic_exchange(&is_tearing_down, 2) != 1) return;
    CUPTI(cuptiUnsubscribe, subscriber);
    CUPTI(cuptiFinalize);
    subscriber = NULL, is_tearing_down = 0;
  } else if (kernel_kind == CUPTI_ACTIVITY_KIND_KERNEL) {
    REQUIRE(id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
    got.launches += *call->correlationData == call->correlationId + 1ull;
  }
}

static const CUpti_ActivityKind KINETOS_KINDS[] = {CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, CUPTI_ACTIVITY_KIND_DRIVER};

// From PyTorch 2.15 on, it does not subscribe.
static void start_new_kineto(void) {
  CUPTI(cuptiActivityRegisterTimestampCallback, read_clock = ticks);
  CUPTI(cuptiActivityRegisterCallbacks, lend, take);
  REPEAT(4) CUPTI(cuptiActivityEnable, KINETOS_KINDS[i]);
  CUPTI(cuptiActivityPushExternalCorrelationId, CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, EXTERNAL_ID);
}

// Before, it stays subscribed.
static void start_old_kineto(void) {
  if (!subscriber) {
    CUPTI(cuptiSubscribe, &subscriber, on_callback, &got);
    CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  }
  start_new_kineto();
}

// It flushes only if it has lent a buffer.
static void stop_kineto(void) {
  CUPTI(cuptiActivityPopExternalCorrelationId, CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, NULL);
  wait_for_gpu();
  REPEAT(4) CUPTI(cuptiActivityDisable, KINETOS_KINDS[i]);
  if (before_flushing) before_flushing();
  if (loans) CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

// With TEARDOWN_CUPTI, it finalises from inside the program's next call.
static void tear_kineto_down(void) {
  CUPTI(cuptiEnableDomain, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  is_tearing_down = 1;
  while (is_tearing_down) wait_for_gpu();
}

static void start_plain(void) {
  CUpti_SubscriberHandle second;
  read_clock = cuptis_time, kernel_kind = CUPTI_ACTIVITY_KIND_KERNEL;
  CUPTI(cuptiSubscribe, &subscriber, on_callback, &got);
  REQUIRE(FUNCTION(cuptiSubscribe)(&second, on_callback, NULL) == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
  CUPTI(cuptiActivityRegisterCallbacks, lend, take);
  CUPTI(cuptiActivityEnable, kernel_kind);
}

static void stop_plain(void) {
  wait_for_gpu();
  CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  CUPTI(cuptiActivityDisable, kernel_kind);
  CUPTI(cuptiUnsubscribe, subscriber);
}

static void finalize(void) { CUPTI(cuptiFinalize); }

static void start_whole_graphs(void) {
  read_clock = cuptis_time;
  CUPTI(cuptiActivityRegisterCallbacks, lend, take);
  CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  CUPTI(cuptiActivityEnable, kernel_kind);
}

static void stop_whole_graphs(void) {
  wait_for_gpu();
  CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  CUPTI(cuptiActivityDisable, kernel_kind);
  CUPTI(cuptiActivityDisable, CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
}

static void *range_profiler;

// It reads no counter, but holds the means to.
static void start_counters(void) {
  CUpti_Profiler_Initialize_Params initialize = {.structSize = CUpti_Profiler_Initialize_Params_STRUCT_SIZE};
  CUpti_RangeProfiler_Enable_Params enable = {.structSize = CUpti_RangeProfiler_Enable_Params_STRUCT_SIZE, .ctx = context};
  read_clock = cuptis_time;
  CUPTI(cuptiActivityRegisterCallbacks, lend, take);
  CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_MEMSET);
  CUPTI(cuptiProfilerInitialize, &initialize);
  CUPTI(cuptiRangeProfilerEnable, &enable);
  range_profiler = enable.pRangeProfilerObject;
}

static void stop_counters(void) {
  CUpti_RangeProfiler_Disable_Params disable = {.structSize = CUpti_RangeProfiler_Disable_Params_STRUCT_SIZE, .pRangeProfilerObject = range_profiler};
  wait_for_gpu();
  CUPTI(cuptiRangeProfilerDisable, &disable);
  CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  CUPTI(cuptiActivityDisable, CUPTI_ACTIVITY_KIND_MEMSET);
}

static void start_counters_once(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *details) {
  if (!got.launches++) start_counters();
}

// As Proton starts sampling instructions, from inside a launch.
static void start_in_callback(void) {
  read_clock = cuptis_time;
  CUPTI(cuptiSubscribe, &subscriber, start_counters_once, NULL);
  CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
}

static void unsubscribe(void) { CUPTI(cuptiUnsubscribe, subscriber); }

static const struct profiler {
  const char *name;
  void (*start)(void), (*stop)(void), (*end)(void);
} PROFILERS[] = {
    {"old_kineto", start_old_kineto, stop_kineto, NULL},
    {"new_kineto", start_new_kineto, stop_kineto, NULL},
    {"teardown", start_old_kineto, stop_kineto, tear_kineto_down},
    {"plain", start_plain, stop_plain, finalize},
    {"whole_graphs", start_whole_graphs, stop_whole_graphs, NULL},
    {"counters", start_counters, stop_counters, NULL},
    {"counters_in_callback", start_in_callback, stop_counters, unsubscribe},
};
