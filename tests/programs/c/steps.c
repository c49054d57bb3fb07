// A small training loop. Usage: steps COUNT [EXIT_STATUS]
#include "gpu.h"

int main(int count, char **arguments) {
  start_gpu();
  spin(50);
  REPEAT(atol(arguments[1])) RANGE("step") {
    RANGE("forward") {
      RANGE("layer") spin(200);
      CU(try_launch(kernel("other"), NULL, 100));
    }
    RANGE("backward") RANGE("layer") spin(600);
  }
  wait_for_gpu();
  return count > 2 ? atoi(arguments[2]) : 0;
}
