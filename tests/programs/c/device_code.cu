// The kernels of `device_launches.c`. The stand-in knows the first two by their names.
__device__ void stay(long ns) {
  long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}

extern "C" __global__ void plain(long ns) { stay(ns); }
__device__ __noinline__ void launch_child(long ns) { plain<<<1, 1>>>(ns); }

extern "C" __global__ void parent(long ns) { launch_child(ns); }
extern "C" __global__ void launcher(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }
