// Something for each of Nsight Systems' summaries, with no graph.
#include <thread>

#include "spin.cuh"

int main() {
  char *device, *host;
  const size_t bytes = 64 << 20;
  cudaMalloc(&device, 2 * bytes);
  cudaMallocHost(&host, bytes);
  nvtxDomainHandle_t domain = nvtxDomainCreateA("io");
  nvtxEventAttributes_t upload = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  upload.messageType = NVTX_MESSAGE_TYPE_ASCII;
  upload.message.ascii = "upload";

  spin<300><<<1, 1>>>();
  // A copy to or from the host varies by a quarter, so it takes many to compare two runs.
  for (int step = 0; step < 60; step++) RANGE("step") {
    nvtxDomainRangePushEx(domain, &upload);
    cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice);
    nvtxDomainRangePop(domain);
    RANGE("forward") {
      for (int layer = 0; layer < 3; layer++) RANGE("layer") spin<1000><<<1, 1>>>();
      RANGE("empty") nvtxMarkA("mark");
    }
    RANGE("sometimes") if (step % 3 == 0) spin<300><<<1, 1>>>();
    nvtxRangeId_t request = nvtxRangeStartA("request");
    RANGE("layer") spin<300><<<1, 1>>>();
    spin<300><<<1, 1>>>();
    nvtxRangeEnd(request);
    RANGE("nest") RANGE("nest") spin<500><<<1, 1>>>();
    cudaMemsetAsync(device, step, 2 * bytes);
    cudaMemcpyAsync(device + bytes, device, bytes, cudaMemcpyDeviceToDevice);
    cudaMemcpy(host, device, bytes / 2, cudaMemcpyDeviceToHost);
  }
  std::thread([] { RANGE("layer") spin<1000><<<1, 1>>>(); }).join();
  cudaDeviceSynchronize();
  cudaFree(device);
}
