// Runs one timed burst for each request, so that processes under different tools can take turns.
// Usage: workload REQUESTS REPLIES. A request is a line "KIND COUNT", and its reply is the
// nanoseconds for each of the COUNT operations.

#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <fstream>
#include <string>

constexpr int GRAPH_NODES = 250;

__global__ void empty() {}

int main(int, char **arguments) {
  std::ifstream requests(arguments[1]);
  std::ofstream replies(arguments[2]);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int node = 0; node < GRAPH_NODES; node++) {
    if (node % 10 == 0) nvtxRangePushA("layer");
    empty<<<1, 1, 0, stream>>>();
    if (node % 10 == 9) nvtxRangePop();
  }
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&instance, graph, 0);

  std::string kind;
  for (long count; requests >> kind >> count;) {
    auto start = std::chrono::steady_clock::now();
    if (kind == "launch") {
      for (long i = 0; i < count; i++) {
        nvtxRangePushA("launch");
        empty<<<1, 1, 0, stream>>>();
        nvtxRangePop();
      }
      cudaStreamSynchronize(stream);
    } else if (kind == "range") {
      for (long i = 0; i < count; i++) {
        nvtxRangePushA("range");
        nvtxRangePop();
      }
    } else {
      for (long i = 0; i < count / GRAPH_NODES; i++) {
        nvtxRangePushA("node");
        cudaGraphLaunch(instance, stream);
        cudaStreamSynchronize(stream);
        nvtxRangePop();
      }
    }
    std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
    if (cudaGetLastError() != cudaSuccess) return 1;
    replies << spent.count() / count << std::endl;
  }
}
