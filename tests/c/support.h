/* What the test programs share. They print their results, for the test to compare. It is both C and C++. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

extern TF_Status *status;

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
/* Ends the program unless the last call succeeded. */
#define OK() REQUIRE(TF_GetCode(status) == TF_OK)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

void fail(const char *condition, const char *file, int line);
void show_code(const char *title);
/* Prints a tensor and deletes it. */
void show(const char *title, TF_Tensor *tensor);
void show_handle(const char *title, TFE_TensorHandle *handle);
void show_shape(const char *title, TF_Graph *graph, TF_Output tensor);

TF_Tensor *tensor_of(TF_DataType dtype, int rank, const int64_t *sizes, const void *values);
TF_Tensor *scalar(float value);
TF_Tensor *integer(int32_t value);
/* A vector of strings in the caller's memory, or one string if `count` is -1. */
TF_Tensor *strings(int count, const char *const *texts);

TF_Output output(TF_Operation *operation, int index);
TF_Output named(TF_Graph *graph, const char *name);
TF_Output finish(TF_OperationDescription *description);
TF_Output placeholder(TF_Graph *graph, const char *name, TF_DataType dtype, int rank, const int64_t *sizes);
/* It deletes the value. */
TF_Output constant(TF_Graph *graph, const char *name, TF_Tensor *value);
TF_OperationDescription *describe(TF_Graph *graph, const char *op, const char *name, int count, const TF_Output *inputs);
TF_Output unary(TF_Graph *graph, const char *op, const char *name, TF_Output x);
TF_Output binary(TF_Graph *graph, const char *op, const char *name, TF_Output x, TF_Output y);

TF_Session *new_session(TF_Graph *graph);
void close_session(TF_Session *session);
/* Runs a step with at most one feed, which it deletes, and with one fetch unless that has a negative index. */
TF_Tensor *step(TF_Session *session, TF_Output feed, TF_Tensor *value, TF_Output fetch);
TF_Tensor *fetch(TF_Session *session, TF_Output tensor);
void run_node(TF_Session *session, TF_Output node);

TFE_Context *new_context(int cpus, int is_async);
/* It deletes the value. */
TFE_TensorHandle *handle_of(TF_Tensor *value);
/* An op with up to two inputs, on a device unless that is null. */
TFE_Op *new_op(TFE_Context *context, const char *name, const char *device, TFE_TensorHandle *x, TFE_TensorHandle *y);
/* Runs an op with at most one result, and deletes it. */
TFE_TensorHandle *execute(TFE_Op *op);
TFE_TensorHandle *new_variable(TFE_Context *context, const char *device);
TFE_TensorHandle *read_variable(TFE_Context *context, const char *device, TFE_TensorHandle *variable);

void saved_model(char **arguments), training(char **arguments), graphs(char **arguments), eager(char **arguments),
    custom_device(char **arguments), two_devices(char **arguments), replicas(char **arguments),
    safety(char **arguments), cycles(char **arguments), threads(char **arguments);

#ifdef __cplusplus
}
#endif
