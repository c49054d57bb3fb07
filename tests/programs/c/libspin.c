// Lets a Python program launch kernels from any thread, on the stand-in or a real GPU.
#include "gpu.h"

void start(void) { start_gpu(); }

void launch(long microseconds) {
  CU(cuCtxSetCurrent(context));
  spin(microseconds);
}

// Python's other threads run meanwhile, and no launch waits for the GIL.
void launch_many(long count) {
  CU(cuCtxSetCurrent(context));
  REPEAT(count) spin(0);
}

void finish(void) { CU(cuCtxSynchronize()); }

void launch_other(long microseconds) { CU(try_launch(kernel("other"), NULL, microseconds)); }

void communicate(void) { CU(try_launch(communication_kernel(), NULL, 100)); }

// On one of two streams of its own.
void launch_beside(long microseconds, long which) {
  static CUstream streams[2];
  spin_on(streams[which] ? streams[which] : (streams[which] = new_stream()), microseconds);
}

// The graph has three kernels of 100 µs.
void replay(void) {
  static CUstream stream;
  static CUgraphExec instance;
  if (!instance) {
    begin_capture(stream = new_stream());
    REPEAT(3) spin_on(stream, 100);
    instance = instantiate(end_capture(stream));
  }
  CU(cuGraphLaunch(instance, stream));
}

// Until the end of the capture, `launch_captured` adds a kernel to a graph.
static CUstream capturing;
static CUgraphExec captured;
void begin(void) { begin_capture(capturing = new_stream()); }
void launch_captured(long microseconds) { spin_on(capturing, microseconds); }
void end(void) { captured = instantiate(end_capture(capturing)); }
void replay_captured(void) { CU(cuGraphLaunch(captured, capturing)); }

void clear(void) {
  static CUdeviceptr memory;
  if (!memory) CU(cuMemAlloc(&memory, 1 << 20));
  CU(cuMemsetD8Async(memory, 0, 1 << 20, NULL));
}

// Up to 4096 blocks.
static CUdeviceptr values(void) {
  static CUdeviceptr made;
  return made ? made : (made = zeros(4096));
}

void increment(long blocks) { CU(cuCtxSetCurrent(context)); increment_on(NULL, values(), blocks); }
long increments(void) { return first_of(values()); }

void *pinned(long bytes) {
  void *memory;
  CU(cuMemHostAlloc(&memory, bytes, 0));
  return memset(memory, 0, bytes);
}

void fault(void) { try_launch(kernel("fault"), NULL, 0); }

// The stand-in gives this kernel no time.
void launch_untimed(void) { CU(try_launch(kernel("zero_times"), NULL, 10)); }

// On the stand-in, this launch call takes that long.
void launch_slowly(long microseconds) { CU(try_launch(kernel("slow_call"), NULL, microseconds)); }

void use_device(long device) {
  CU(cuDevicePrimaryCtxRetain(&context, device));
  CU(cuCtxSetCurrent(context));
}

long kilobytes(void) { return resident_kilobytes(); }

void upload(long bytes, long is_pinned) {
  static CUdeviceptr to;
  static void *from;
  if (!to) {
    CU(cuMemAlloc(&to, bytes));
    from = is_pinned ? pinned(bytes) : calloc(bytes, 1);
  }
  CU(cuMemcpyHtoD(to, from, bytes));
}
