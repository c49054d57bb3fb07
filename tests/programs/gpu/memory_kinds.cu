// Increments a variable in each kind of memory, with a kernel whose module is not loaded yet.
#include <cstdio>
#include <initializer_list>

#include "spin.cuh"

__device__ int global;

__global__ void increment(int *value) { ++*(value ? value : &global); }

int main() {
  int *pooled, *managed, *pinned, found[2];
  cudaMallocAsync(&pooled, sizeof(int), 0);
  cudaMemset(pooled, 0, sizeof(int));
  cudaMallocManaged(&managed, sizeof(int));
  cudaMallocHost(&pinned, sizeof(int));
  *managed = *pinned = 0;
  RANGE("step") for (int *value : {(int *)nullptr, pooled, managed, pinned}) increment<<<1, 1>>>(value);
  cudaMemcpyFromSymbol(&found[0], global, sizeof(int));
  cudaMemcpy(&found[1], pooled, sizeof(int), cudaMemcpyDeviceToHost);
  printf("%d %d %d %d\n", found[0], found[1], *managed, *pinned);
}
