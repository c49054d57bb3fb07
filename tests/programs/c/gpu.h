// Shared by the test programs. They use only the driver API and PTX, so that the same source runs
// against the stand-in and on a real GPU.
#pragma once

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../../include/kerntally.h"

// cuda.h lacks these.
CUresult cuProfilerStart(void), cuProfilerStop(void);

#define REQUIRE(condition)                                                   \
  do {                                                                       \
    if (!(condition)) {                                                      \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      abort();                                                               \
    }                                                                        \
  } while (0)
#define CU(call) REQUIRE((call) == CUDA_SUCCESS)

// Runs the statement after it inside a push/pop range.
#define RANGE(name) for (int once = (nvtxRangePushA(name), 1); once; once = (nvtxRangePop(), 0))
#define REPEAT(count) for (long i = 0; i < (count); i++)
// A function of the driver's, looked up by name as CUDA's libraries do. It has other wrappers than a linked one.
#define LOOK_UP(function) ((__typeof__(function) *)dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #function))
#define IS(text, expected) (strcmp(text, expected) == 0)

#define PTX_HEADER ".version 6.0\n.target sm_50\n.address_size 64\n"
#define SPINNING_KERNEL(name) SPINNING_KERNEL_AFTER(name, "")
#define SPINNING_KERNEL_AFTER(name, first)                                             \
  ".visible .entry " name "(.param .u64 duration) {\n"                                 \
  "  .reg .u64 %wanted, %start, %spent; .reg .pred %early;\n" first                    \
  "  ld.param.u64 %wanted, [duration]; mov.u64 %start, %globaltimer;\n"                \
  "AGAIN: mov.u64 %spent, %globaltimer; sub.u64 %spent, %spent, %start;\n"             \
  "  setp.lt.u64 %early, %spent, %wanted; @%early bra AGAIN; ret;\n}\n"

static const char PTX[] =
    PTX_HEADER SPINNING_KERNEL("spin") SPINNING_KERNEL("other")
    ".visible .entry fault(.param .u64 address) {\n"
    "  .reg .u64 %to; ld.param.u64 %to, [address]; st.global.u64 [%to], %to; ret;\n}\n"
    ".visible .entry increment(.param .u64 address) {\n"
    "  .reg .u64 %at; .reg .u32 %block, %width, %index; .reg .f32 %value; ld.param.u64 %at, [address];\n"
    "  mov.u32 %block, %ctaid.x; mov.u32 %width, %ntid.x; mov.u32 %index, %tid.x;\n"
    "  mad.lo.u32 %index, %block, %width, %index; mad.wide.u32 %at, %index, 4, %at;\n"
    "  ld.global.f32 %value, [%at]; add.f32 %value, %value, 1.0; st.global.f32 [%at], %value; ret;\n}\n";

static CUcontext context;
static CUmodule module;
static CUfunction spin_kernel;

static inline CUfunction kernel(const char *name) {
  CUfunction function;
  CU(cuModuleGetFunction(&function, module, name));
  return function;
}

// It spins, under a name of NCCL's.
static inline CUfunction communication_kernel(void) {
  static const char text[] = PTX_HEADER SPINNING_KERNEL("ncclDevKernel_AllReduce");
  static CUmodule own;
  CUfunction function;
  if (!own) CU(cuModuleLoadData(&own, text));
  CU(cuModuleGetFunction(&function, own, "ncclDevKernel_AllReduce"));
  return function;
}

static inline void start_gpu(void) {
  CU(cuInit(0));
  CU(cuDevicePrimaryCtxRetain(&context, 0));
  CU(cuCtxSetCurrent(context));
  CU(cuModuleLoadData(&module, PTX));
  spin_kernel = kernel("spin");
}

static inline CUstream new_stream(void) {
  CUstream stream;
  CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static inline CUresult try_launch(CUfunction function, CUstream stream, uint64_t microseconds) {
  uint64_t duration = microseconds * 1000;
  void *arguments[] = {&duration};
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

static inline void spin_on(CUstream stream, uint64_t microseconds) { CU(try_launch(spin_kernel, stream, microseconds)); }
static inline void spin(uint64_t microseconds) { spin_on(NULL, microseconds); }
static inline void wait_for_gpu(void) { CU(cuCtxSynchronize()); }

// Adds 1 to each of 256 floats for each block.
static inline void increment_on(CUstream stream, CUdeviceptr values, unsigned blocks) {
  void *arguments[] = {&values};
  CU(cuLaunchKernel(kernel("increment"), blocks, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
}

static inline CUdeviceptr zeros(unsigned blocks) {
  CUdeviceptr values;
  void *host = calloc(blocks, 1024);
  CU(cuMemAlloc(&values, blocks * 1024));
  CU(cuMemcpyHtoD(values, host, blocks * 1024));
  // The copy may still be on its way.
  wait_for_gpu();
  return free(host), values;
}

static inline float first_of(CUdeviceptr values) {
  float value;
  wait_for_gpu();
  CU(cuMemcpyDtoH(&value, values, sizeof value));
  return value;
}

static inline void begin_capture(CUstream stream) { CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED)); }

static inline CUgraph end_capture(CUstream stream) {
  CUgraph graph;
  CU(cuStreamEndCapture(stream, &graph));
  return graph;
}

static inline CUgraph new_graph(void) {
  CUgraph graph;
  CU(cuGraphCreate(&graph, 0));
  return graph;
}

static inline CUDA_KERNEL_NODE_PARAMS node_parameters(CUfunction function, void **arguments) {
  return (CUDA_KERNEL_NODE_PARAMS){function, 1, 1, 1, 1, 1, 1, 0, arguments, NULL, NULL, NULL};
}

static inline CUgraphNode add_spin(CUgraph graph, const CUgraphNode *after, size_t count, uint64_t microseconds) {
  uint64_t duration = microseconds * 1000;
  void *arguments[] = {&duration};
  CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(spin_kernel, arguments);
  CUgraphNode node;
  CU(cuGraphAddKernelNode(&node, graph, after, count, &parameters));
  return node;
}

// Returns its body, which runs once in each replay. `after` may be null.
static inline CUgraph add_conditional(CUgraph graph, CUgraphNode after, CUgraphNode *node) {
  CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  CU(cuGraphConditionalHandleCreate(&parameters.conditional.handle, graph, context, 1, CU_GRAPH_COND_ASSIGN_DEFAULT));
  parameters.conditional.type = CU_GRAPH_COND_TYPE_IF;
  parameters.conditional.size = 1;
  parameters.conditional.ctx = context;
  CU(cuGraphAddNode(node, graph, &after, NULL, after != NULL, &parameters));
  return parameters.conditional.phGraph_out[0];
}

static inline CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec instance;
  CU(cuGraphInstantiateWithFlags(&instance, graph, 0));
  return instance;
}

static inline void set_paused(int is_paused) {
  __typeof__(kerntally_pause) *change = dlsym(RTLD_DEFAULT, is_paused ? "kerntally_pause" : "kerntally_resume");
  REQUIRE(change() == KERNTALLY_OK);
}

// However busy the cores are, a thread that calls this now and then does not overrun its queue.
static inline void wait_for_drain(void) {
  __typeof__(kerntally_flush) *flush = dlsym(RTLD_DEFAULT, "kerntally_flush");
  REQUIRE(flush(60000) == KERNTALLY_OK);
}

// It finds what a library that is loaded with RTLD_DEEPBIND would.
static inline void *glibcs_dlsym(void *library, const char *name) {
  void *(*find)(void *, const char *) = dlsym(dlopen("libdl.so.2", RTLD_LAZY), "dlsym");
  return find(library, name);
}

static inline int has_state(int flag) {
  int (*state)(void) = dlsym(RTLD_DEFAULT, "kerntally_python_state");
  return (state() & flag) != 0;
}
static inline int is_detached(void) { return has_state(4); }
static inline int is_timing(void) { return has_state(8); }
static inline int is_in_repeat(void) { return has_state(16); }

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

static inline void run_thread(void *(*body)(void *), void *argument) { pthread_join(start_thread(body, argument), NULL); }

static inline nvtxEventAttributes_t named(const char *name) {
  nvtxEventAttributes_t attributes = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  return attributes;
}

static inline long resident_kilobytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  REQUIRE(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE) / 1024;
}
