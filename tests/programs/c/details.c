// Copies, a wait, marks, payloads and launch configurations.
#include "gpu.h"

static char host[1 << 20];

static void with_payload(int type, uint64_t bits) {
  nvtxEventAttributes_t attributes = named("batch");
  attributes.payloadType = type;
  attributes.payload.ullValue = bits;
  nvtxRangePushEx(&attributes);
  attributes.message.ascii = "token";
  nvtxMarkEx(&attributes);
  nvtxRangePop();
}

int main(void) {
  start_gpu();
  CUdeviceptr device;
  CU(cuMemAlloc(&device, sizeof host));
  RANGE("upload") REPEAT(3) CU(cuMemcpyHtoD(device, host, sizeof host));
  RANGE("download") CU(cuMemcpyDtoH(host, device, 4096));

  CU(cuProfilerStart());
  RANGE("wait") {
    spin(100000);
    wait_for_gpu();
  }
  CU(cuProfilerStop());

  union { double real; uint64_t bits; } half = {0.5};
  with_payload(NVTX_PAYLOAD_TYPE_INT64, -4);
  with_payload(NVTX_PAYLOAD_TYPE_UNSIGNED_INT32, 0xffffffff00000008);
  with_payload(NVTX_PAYLOAD_TYPE_DOUBLE, half.bits);
  // An extension payload, whose pointer must not be followed.
  with_payload((int)0xdfbd0009, 1);

  uint64_t duration = 1000;
  void *arguments[] = {&duration};
  RANGE("tune") REPEAT(3) CU(cuLaunchKernel(spin_kernel, 2, 1, 1, i ? 64 : 32, 1, 1, 16, NULL, arguments, NULL));
}
