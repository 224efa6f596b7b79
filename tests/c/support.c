#include "support.h"

TF_Status *status;

void fail(const char *condition, const char *file, int line) {
  fprintf(stderr, "%s:%d: %s does not hold; the status is %d: %s\n", file, line, condition, TF_GetCode(status),
          TF_Message(status));
  exit(1);
}

void show_code(const char *title) { printf("%s: code %d\n", title, TF_GetCode(status)); }

void show(const char *title, TF_Tensor *tensor) {
  OK();
  printf("%s: type %d [", title, TF_TensorType(tensor));
  for (int axis = 0; axis < TF_NumDims(tensor); axis++) printf(" %ld", TF_Dim(tensor, axis));
  printf(" ]");
  const void *data = TF_TensorData(tensor);
  for (int64_t i = 0; i < TF_TensorElementCount(tensor); i++) {
    const TF_TString *text = (const TF_TString *)data + i;
    switch (TF_TensorType(tensor)) {
      case TF_FLOAT: printf(" %#.7g", ((const float *)data)[i]); break;
      case TF_INT32: printf(" %d", ((const int32_t *)data)[i]); break;
      case TF_INT64: printf(" %ld", ((const int64_t *)data)[i]); break;
      case TF_STRING: printf(" '%.*s'", (int)TF_TString_GetSize(text), TF_TString_GetDataPointer(text)); break;
      default: printf(" %d", ((const uint8_t *)data)[i]);
    }
  }
  printf("\n");
  TF_DeleteTensor(tensor);
}

void show_handle(const char *title, TFE_TensorHandle *handle) {
  OK();
  show(title, TFE_TensorHandleResolve(handle, status));
  TFE_DeleteTensorHandle(handle);
}

void show_shape(const char *title, TF_Graph *graph, TF_Output tensor) {
  int64_t sizes[8];
  int rank = TF_GraphGetTensorNumDims(graph, tensor, status);
  OK();
  TF_GraphGetTensorShape(graph, tensor, sizes, rank, status);
  OK();
  printf("%s: type %d, rank %d", title, TF_OperationOutputType(tensor), rank);
  for (int axis = 0; axis < rank; axis++) printf(" %ld", sizes[axis]);
  printf("\n");
}

TF_Tensor *tensor_of(TF_DataType dtype, int rank, const int64_t *sizes, const void *values) {
  size_t length = TF_DataTypeSize(dtype);
  for (int axis = 0; axis < rank; axis++) length *= sizes[axis];
  TF_Tensor *tensor = TF_AllocateTensor(dtype, sizes, rank, length);
  memcpy(TF_TensorData(tensor), values, length);
  return tensor;
}

TF_Tensor *scalar(float value) { return tensor_of(TF_FLOAT, 0, NULL, &value); }

TF_Tensor *integer(int32_t value) { return tensor_of(TF_INT32, 0, NULL, &value); }

static void free_strings(void *data, size_t length, void *unused) {
  for (size_t i = 0; i < length / sizeof(TF_TString); i++) TF_TString_Dealloc((TF_TString *)data + i);
  free(data);
}

TF_Tensor *strings(int count, const char *const *texts) {
  int64_t size = abs(count);
  TF_TString *elements = malloc(size * sizeof *elements);
  for (int i = 0; i < size; i++) {
    TF_TString_Init(&elements[i]);
    (i % 3 == 2 ? TF_TString_AssignView : TF_TString_Copy)(&elements[i], texts[i], strlen(texts[i]));
  }
  return TF_NewTensor(TF_STRING, &size, count >= 0, elements, size * sizeof *elements, free_strings, NULL);
}

TF_Output output(TF_Operation *operation, int index) { return (TF_Output){operation, index}; }

TF_Output named(TF_Graph *graph, const char *name) {
  TF_Operation *operation = TF_GraphOperationByName(graph, name);
  REQUIRE(operation);
  return output(operation, 0);
}

TF_Output finish(TF_OperationDescription *description) {
  TF_Operation *operation = TF_FinishOperation(description, status);
  OK();
  return output(operation, 0);
}

TF_Output placeholder(TF_Graph *graph, const char *name, TF_DataType dtype, int rank, const int64_t *sizes) {
  TF_OperationDescription *description = TF_NewOperation(graph, "Placeholder", name);
  TF_SetAttrType(description, "dtype", dtype);
  TF_SetAttrShape(description, "shape", sizes, rank);
  return finish(description);
}

TF_Output constant(TF_Graph *graph, const char *name, TF_Tensor *value) {
  TF_OperationDescription *description = TF_NewOperation(graph, "Const", name);
  TF_SetAttrType(description, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(description, "value", value, status);
  OK();
  TF_DeleteTensor(value);
  return finish(description);
}

TF_OperationDescription *describe(TF_Graph *graph, const char *op, const char *name, int count, const TF_Output *inputs) {
  TF_OperationDescription *description = TF_NewOperation(graph, op, name);
  for (int i = 0; i < count; i++) TF_AddInput(description, inputs[i]);
  return description;
}

TF_Output unary(TF_Graph *graph, const char *op, const char *name, TF_Output x) {
  return finish(describe(graph, op, name, 1, &x));
}

TF_Output binary(TF_Graph *graph, const char *op, const char *name, TF_Output x, TF_Output y) {
  return finish(describe(graph, op, name, 2, (TF_Output[]){x, y}));
}

TF_Session *new_session(TF_Graph *graph) {
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *session = TF_NewSession(graph, options, status);
  OK();
  TF_DeleteSessionOptions(options);
  return session;
}

void close_session(TF_Session *session) {
  TF_CloseSession(session, status);
  OK();
  TF_DeleteSession(session, status);
  OK();
}

TF_Tensor *step(TF_Session *session, TF_Output feed, TF_Tensor *value, TF_Output tensor) {
  TF_Tensor *result = NULL;
  const TF_Operation *target = tensor.oper;
  int is_fetch = tensor.index >= 0;
  TF_SessionRun(session, NULL, &feed, &value, value != NULL, &tensor, &result, is_fetch, &target, !is_fetch, NULL, status);
  TF_DeleteTensor(value);
  return result;
}

TF_Tensor *fetch(TF_Session *session, TF_Output tensor) { return step(session, tensor, NULL, tensor); }

void run_node(TF_Session *session, TF_Output node) {
  fetch(session, output(node.oper, -1));
  OK();
}

TFE_Context *new_context(int cpus, int is_async) {
  /* device_count { key: "CPU" value: cpus } */
  const char config[] = {0x0a, 7, 0x0a, 3, 'C', 'P', 'U', 0x10, cpus};
  TFE_ContextOptions *options = TFE_NewContextOptions();
  TFE_ContextOptionsSetAsync(options, is_async);
  TFE_ContextOptionsSetConfig(options, config, sizeof config, status);
  OK();
  TFE_Context *context = TFE_NewContext(options, status);
  OK();
  TFE_DeleteContextOptions(options);
  return context;
}

TFE_TensorHandle *handle_of(TF_Tensor *value) {
  TFE_TensorHandle *handle = TFE_NewTensorHandle(value, status);
  OK();
  TF_DeleteTensor(value);
  return handle;
}

TFE_Op *new_op(TFE_Context *context, const char *name, const char *device, TFE_TensorHandle *x, TFE_TensorHandle *y) {
  TFE_Op *op = TFE_NewOp(context, name, status);
  OK();
  if (device) TFE_OpSetDevice(op, device, status);
  OK();
  if (x) TFE_OpAddInput(op, x, status);
  OK();
  if (y) TFE_OpAddInput(op, y, status);
  OK();
  return op;
}

TFE_TensorHandle *execute(TFE_Op *op) {
  TFE_TensorHandle *result = NULL;
  int count = 1;
  TFE_Execute(op, &result, &count, status);
  TFE_DeleteOp(op);
  return TF_GetCode(status) == TF_OK && count ? result : NULL;
}

TFE_TensorHandle *new_variable(TFE_Context *context, const char *device) {
  const char *never_shared = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  TFE_Op *op = new_op(context, "VarHandleOp", device, NULL, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(op, "shape", NULL, 0, status);
  TFE_OpSetAttrString(op, "container", "", 0);
  TFE_OpSetAttrString(op, "shared_name", never_shared, strlen(never_shared));
  TFE_TensorHandle *variable = execute(op);
  OK();
  return variable;
}

TFE_TensorHandle *read_variable(TFE_Context *context, const char *device, TFE_TensorHandle *variable) {
  TFE_Op *op = new_op(context, "ReadVariableOp", device, variable, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  return execute(op);
}

#define PROGRAM(name) if (!strcmp(arguments[1], #name)) name(arguments + 2), known = 1

int main(int count, char **arguments) {
  int known = 0;
  status = TF_NewStatus();
  PROGRAM(saved_model);
  PROGRAM(training);
  PROGRAM(graphs);
  PROGRAM(eager);
  PROGRAM(custom_device);
#ifdef RINGSTEP
  PROGRAM(two_devices);
  PROGRAM(replicas);
  PROGRAM(safety);
  PROGRAM(cycles);
  PROGRAM(threads);
#endif
  TF_DeleteStatus(status);
  return !known;
}
