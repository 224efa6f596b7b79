/* A custom device that wraps tensors and logs ops, and executors. TensorFlow's header for these needs C++. */
#include "support.h"
#include "tensorflow/c/eager/c_api_experimental.h"

static const char *NAME = "/job:localhost/replica:0/task:0/device:CUSTOM:0";

static int num_dims(void *inner, TF_Status *s) { return TFE_TensorHandleNumDims((TFE_TensorHandle *)inner, s); }

static int64_t dim(void *inner, int axis, TF_Status *s) { return TFE_TensorHandleDim((TFE_TensorHandle *)inner, axis, s); }

static void release(void *inner) { TFE_DeleteTensorHandle((TFE_TensorHandle *)inner); }

static TFE_TensorHandle *wrap(TFE_Context *context, TFE_TensorHandle *inner, TF_Status *s) {
  TFE_CustomDeviceTensorHandle methods = {TFE_CUSTOM_DEVICE_VERSION, num_dims, dim, release, NULL};
  return TFE_NewCustomDeviceTensorHandle(context, NAME, TFE_TensorHandleDataType(inner), inner, methods, s);
}

static TFE_TensorHandle *unwrap(TFE_TensorHandle *tensor, TF_Status *s) {
  if (strcmp(TFE_TensorHandleDeviceName(tensor, s), NAME)) return tensor;
  return (TFE_TensorHandle *)TFE_TensorHandleDevicePointer(tensor, s);
}

static TFE_TensorHandle *copy_on(TFE_Context *context, TFE_TensorHandle *tensor, TF_Status *s, void *info) {
  return wrap(context, TFE_TensorHandleCopySharingTensor(tensor, s), s);
}

static TFE_TensorHandle *copy_off(TFE_Context *context, TFE_TensorHandle *tensor, const char *to, TF_Status *s, void *info) {
  return TFE_TensorHandleCopySharingTensor(unwrap(tensor, s), s);
}

static void run(const TFE_Op *original, int *count, TFE_TensorHandle **results, TF_Status *s, void *info) {
  const char *name = TFE_OpGetName(original, s);
  printf("%s arrives\n", name);
  if (!strcmp(name, "Neg")) {
    TF_SetStatus(s, TF_ABORTED, "this device does not negate");
    return;
  }
  TFE_Context *context = TFE_OpGetContext(original, s);
  TFE_Op *op = TFE_NewOp(context, name, s);
  TFE_OpAddAttrs(op, TFE_OpGetAttrs(original));
  for (int i = 0; i < TFE_OpGetFlatInputCount(original, s); i++) TFE_OpAddInput(op, unwrap(TFE_OpGetFlatInput(original, i, s), s), s);
  TFE_Execute(op, results, count, s);
  TFE_DeleteOp(op);
  for (int i = 0; TF_GetCode(s) == TF_OK && i < *count; i++) results[i] = wrap(context, results[i], s);
}

static void delete_device(void *deletions) { ++*(int *)deletions; }

static bool claims_squares(const TFE_Op *op, TF_Status *s) { return !strcmp(TFE_OpGetName(op, s), "Square"); }

static void executors(TFE_Context *context, TFE_TensorHandle *x) {
  TFE_Executor *before = TFE_ContextGetExecutorForThread(context), *queue = TFE_NewExecutor(true, false, 0);
  TFE_ContextSetExecutorForThread(context, queue);
  printf("asynchronous: %d %d\n", TFE_ExecutorIsAsync(before), TFE_ExecutorIsAsync(queue));
  TFE_TensorHandle *wrong = execute(new_op(context, "MatMul", NULL, x, x));
  TFE_ExecutorWaitForAllPendingNodes(queue, status);
  show_code("the queue");
  TFE_DeleteTensorHandle(wrong);
  TFE_ExecutorClearError(queue);
  show_handle("afterwards", execute(new_op(context, "Mul", NULL, x, x)));
  TFE_ContextSetExecutorForThread(context, before);
  TFE_DeleteExecutor(queue);
  TFE_DeleteExecutor(before);

  int calls = 0;
  TFE_CancellationManager *manager = TFE_NewCancellationManager();
  TFE_CancelCallback callback = {delete_device, &calls};
  TFE_CancellationToken kept = TFE_CancellationManagerGetToken(manager), dropped = TFE_CancellationManagerGetToken(manager);
  REQUIRE(TFE_CancellationManagerRegisterCallback(manager, kept, &callback, "kept"));
  REQUIRE(TFE_CancellationManagerRegisterCallback(manager, dropped, &callback, "dropped"));
  REQUIRE(TFE_CancellationManagerDeregisterCallback(manager, dropped) && !TFE_CancellationManagerIsCancelled(manager));
  TFE_CancellationManagerStartCancel(manager);
  REQUIRE(calls == 1 && TFE_CancellationManagerIsCancelled(manager));
  TFE_DeleteCancellationManager(manager);
}

void custom_device(char **arguments) {
  int deletions = 0;
  TFE_Context *context = new_context(1, 0);
  TFE_CustomDevice device = {TFE_CUSTOM_DEVICE_VERSION, copy_on, copy_off, run, delete_device, NULL, claims_squares};
  TFE_RegisterCustomDevice(context, device, NAME, &deletions, status);
  OK();
  REQUIRE(TFE_IsCustomDevice(context, NAME) && !TFE_IsCustomDevice(context, "/cpu:0"));
  const int64_t sizes[] = {3};
  const float values[] = {1, 2, 3};
  TFE_TensorHandle *plain = handle_of(tensor_of(TF_FLOAT, 1, sizes, values));
  TFE_TensorHandle *x = TFE_TensorHandleCopyToDevice(plain, context, NAME, status);
  OK();
  TFE_Op *op = new_op(context, "LeakyRelu", NAME, x, NULL);
  TFE_OpSetAttrFloat(op, "alpha", 0.5f);
  TFE_TensorHandle *y = execute(op);
  printf("%ld elements on %s\n", TFE_TensorHandleDim(y, 0, status), TFE_TensorHandleDeviceName(y, status));
  show_handle("sum", execute(new_op(context, "AddV2", NAME, y, plain)));
  show_handle("pinned", execute(new_op(context, "Square", NULL, y, NULL)));
  show_handle("copied off", execute(new_op(context, "Mul", "/cpu:0", y, y)));
  REQUIRE(!execute(new_op(context, "Neg", NAME, x, NULL)));
  show_code(TF_Message(status));
  executors(context, plain);
  TFE_DeleteTensorHandle(plain);
  TFE_DeleteTensorHandle(x);
  TFE_DeleteTensorHandle(y);
  REQUIRE(deletions == 0);
  TFE_DeleteContext(context);
  REQUIRE(deletions == 1);
}
