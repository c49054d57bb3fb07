// One kernel in a range for each argument, or in no range if there is none.
#include "gpu.h"

int main(int count, char **arguments) {
  start_gpu();
  if (count == 1) spin(100);
  REPEAT(count - 1) RANGE(arguments[i + 1]) spin(100);
}
