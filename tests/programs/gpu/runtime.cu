#include <unistd.h>

#include "spin.cuh"

int main() {
  RANGE("work") {
    for (int i = 0; i < 5; i++) RANGE("spin") spin<2000><<<1, 1>>>();
    RANGE("idle") usleep(20000);
  }
}
