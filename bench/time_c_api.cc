// Prints the median nanoseconds of a call of the C API, for whichever library it is linked to. The cases are `op`, a
// small eager Mul; `step`, the same in a session; and `model ROWS`, a step of the digits example.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/eager/c_api_experimental.h"

static TF_Status *status = TF_NewStatus();

static void check() {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

template <typename Call>
static void report(Call call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (int sample = 0; sample < 41; sample++) {
    int calls = 0;
    auto start = Clock::now();
    for (; Clock::now() - start < std::chrono::milliseconds(10); calls += 10) {
      for (int i = 0; i < 10; i++) call(), check();
    }
    times.push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count() / calls);
  }
  std::sort(times.begin(), times.end());
  printf("%.1f\n", times[times.size() / 2]);
}

static TF_Tensor *ones(int64_t rows, int64_t columns) {
  const int64_t sizes[] = {rows, columns};
  TF_Tensor *tensor = TF_AllocateTensor(TF_FLOAT, sizes, 2, rows * columns * sizeof(float));
  std::fill_n(static_cast<float *>(TF_TensorData(tensor)), rows * columns, 1);
  return tensor;
}

static void time_steps(TF_Session *session, TF_Output input, TF_Tensor *value, TF_Output output) {
  check();
  report([&] {
    TF_Tensor *result;
    TF_SessionRun(session, nullptr, &input, &value, 1, &output, &result, 1, nullptr, 0, nullptr, status);
    TF_DeleteTensor(result);
  });
}

int main(int, char **arguments) {
  const std::string name = arguments[1];
  TF_Graph *graph = TF_NewGraph();
  if (name == "op") {
    // It reuses one op, as TensorFlow's own fast path does.
    TFE_Op *op = TFE_NewOp(TFE_NewContext(TFE_NewContextOptions(), status), "Mul", status);
    TFE_TensorHandle *x = TFE_NewTensorHandle(ones(1, 2), status), *product;
    report([&] {
      int count = 1;
      TFE_OpReset(op, "Mul", nullptr, status);
      TFE_OpAddInput(op, x, status);
      TFE_OpAddInput(op, x, status);
      TFE_Execute(op, &product, &count, status);
      TFE_DeleteTensorHandle(product);
    });
  } else if (name == "step") {
    TF_OperationDescription *description = TF_NewOperation(graph, "Placeholder", "x");
    TF_SetAttrType(description, "dtype", TF_FLOAT);
    TF_Output x = {TF_FinishOperation(description, status), 0};
    description = TF_NewOperation(graph, "Mul", "product");
    TF_AddInput(description, x);
    TF_AddInput(description, x);
    TF_Output product = {TF_FinishOperation(description, status), 0};
    time_steps(TF_NewSession(graph, TF_NewSessionOptions(), status), x, ones(1, 2), product);
  } else {
    const char *tag = "serve", *folder = "examples/digits/model";
    TF_Session *session =
        TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), nullptr, folder, &tag, 1, graph, nullptr, status);
    time_steps(session, {TF_GraphOperationByName(graph, "serving_default_pixels"), 0}, ones(atoi(arguments[2]), 64),
               {TF_GraphOperationByName(graph, "StatefulPartitionedCall_1"), 0});
  }
}
