/* Prints the median nanoseconds of a small eager Mul through TensorFlow's C API, reusing one op as its fast path does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/eager/c_api_experimental.h"

enum { CALLS = 2000, SAMPLES = 51 };

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(void) {
  TF_Status *status = TF_NewStatus();
  TFE_Context *context = TFE_NewContext(TFE_NewContextOptions(), status);
  const int64_t shape[] = {2};
  const float values[] = {1, 2};
  TF_Tensor *tensor = TF_AllocateTensor(TF_FLOAT, shape, 1, sizeof values);
  memcpy(TF_TensorData(tensor), values, sizeof values);
  TFE_TensorHandle *x = TFE_NewTensorHandle(tensor, status);
  TFE_Op *op = TFE_NewOp(context, "Mul", status);

  double times[SAMPLES];
  for (int sample = 0; sample < SAMPLES; sample++) {
    double start = nanoseconds();
    for (int call = 0; call < CALLS; call++) {
      TFE_TensorHandle *product;
      int count = 1;
      TFE_OpReset(op, "Mul", NULL, status);
      TFE_OpAddInput(op, x, status);
      TFE_OpAddInput(op, x, status);
      TFE_Execute(op, &product, &count, status);
      if (TF_GetCode(status) != TF_OK) {
        fprintf(stderr, "%s\n", TF_Message(status));
        return 1;
      }
      TFE_DeleteTensorHandle(product);
    }
    times[sample] = (nanoseconds() - start) / CALLS;
  }
  qsort(times, SAMPLES, sizeof *times, ascending);
  printf("%.1f\n", times[SAMPLES / 2]);
  return 0;
}
