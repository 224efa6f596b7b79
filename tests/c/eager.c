/* Eager ops, in a synchronous context and in an asynchronous one. Argument: a file to write and read. */
#include "support.h"

static void attributes(TFE_Context *context, TFE_TensorHandle *matrix) {
  TFE_Op *op = new_op(context, "MatMul", NULL, matrix, matrix);
  TFE_OpSetAttrBool(op, "transpose_b", 1);
  unsigned char is_list;
  TF_AttrType kind = TFE_OpGetAttrType(op, "transpose_a", &is_list, status);
  printf("%s has %d inputs, and an attribute of kind %d %d\n", TFE_OpGetName(op, status), TFE_OpGetFlatInputCount(op, status), kind, is_list);
  show_handle("product", execute(op));

  TFE_TensorHandle *axis = handle_of(integer(1)), *parts[3];
  op = new_op(context, "ConcatV2", NULL, NULL, NULL);
  TFE_OpAddInputList(op, (TFE_TensorHandle *[]){matrix, matrix}, 2, status);
  TFE_OpAddInput(op, axis, status);
  printf("%d values\n", TFE_OpGetInputLength(op, "values", status));
  show_handle("joined", execute(op));

  op = new_op(context, "Split", NULL, axis, matrix);
  TFE_DeleteTensorHandle(axis);
  TFE_OpSetAttrInt(op, "num_split", 3);
  int count = TFE_OpGetOutputLength(op, "output", status);
  TFE_Execute(op, parts, &count, status);
  TFE_DeleteOp(op);
  for (int i = 0; i < count; i++) show_handle("part", parts[i]);

  op = new_op(context, "Bucketize", NULL, matrix, NULL);
  TFE_OpSetAttrFloatList(op, "boundaries", (float[]){2, 4.5f}, 2);
  show_handle("buckets", execute(op));
  op = new_op(context, "Cast", NULL, matrix, NULL);
  TFE_OpSetAttrType(op, "DstT", TF_INT64);
  show_handle("cast", execute(op));
}

static void texts(TFE_Context *context, const char *path) {
  TFE_TensorHandle *name = handle_of(strings(-1, &path));
  TFE_TensorHandle *content = handle_of(strings(-1, (const char *[]){"more than twenty-two bytes of text"}));
  execute(new_op(context, "WriteFile", NULL, name, content));
  TFE_TensorHandle *read = execute(new_op(context, "ReadFile", NULL, name, NULL));
  TFE_Op *op = new_op(context, "StringJoin", NULL, NULL, NULL);
  TFE_OpAddInputList(op, (TFE_TensorHandle *[]){read, content}, 2, status);
  TFE_OpSetAttrString(op, "separator", ", and ", 6);
  show_handle("text", execute(op));
  TFE_DeleteTensorHandle(name);
  TFE_DeleteTensorHandle(content);
  TFE_DeleteTensorHandle(read);
}

/* The function's assignment must run although no result needs it. */
static void variable_and_function(TFE_Context *context) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output inputs[] = {placeholder(graph, "total", TF_RESOURCE, 0, NULL), placeholder(graph, "x", TF_FLOAT, 0, NULL)};
  TF_Output square = unary(graph, "Square", "square", inputs[1]);
  binary(graph, "AssignAddVariableOp", "add", inputs[0], square);
  TF_Function *function = TF_GraphToFunction(graph, "Accumulate", 0, -1, NULL, 2, inputs, 1, &square, NULL, NULL, NULL, status);
  TFE_ContextAddFunction(context, function, status);
  OK();
  TFE_TensorHandle *variable = new_variable(context, "/cpu:1"), *three = handle_of(scalar(3));
  execute(new_op(context, "AssignVariableOp", NULL, variable, three));
  show_handle("square", execute(new_op(context, "Accumulate", NULL, variable, three)));
  TFE_TensorHandle *total = read_variable(context, NULL, variable);
  printf("on %s\n", TFE_TensorHandleDeviceName(total, status));
  show_handle("total", total);
  TFE_ContextRemoveFunction(context, "Accumulate", status);
  OK();
  TFE_DeleteTensorHandle(variable);
  TFE_DeleteTensorHandle(three);
  TF_DeleteFunction(function);
  TF_DeleteGraph(graph);
}

static void errors(TFE_Context *context, TFE_TensorHandle *matrix) {
  REQUIRE(!TFE_NewOp(context, "NoSuchOp", status));
  show_code("no such op");
  REQUIRE(!execute(new_op(context, "MatMul", NULL, matrix, matrix)));
  show_code("shapes that do not fit");
  REQUIRE(!execute(new_op(context, "Unique", NULL, matrix, NULL)));
  show_code("too little room");
  TFE_TensorHandleNumDims(NULL, status);
  show_code("no handle");
  TFE_Op *op = new_op(context, "Neg", NULL, matrix, NULL);
  TFE_OpSetDevice(op, "not a device", status);
  show_code("no device name");
  TF_SetStatus(status, TF_OK, "");
  TFE_DeleteOp(op);
}

void eager(char **arguments) {
  for (int is_async = 0; is_async < 2; is_async++) {
    TFE_Context *context = new_context(2, is_async);
    TF_DeviceList *devices = TFE_ContextListDevices(context, status);
    for (int i = 0; i < TF_DeviceListCount(devices); i++) puts(TF_DeviceListName(devices, i, status));
    TF_DeleteDeviceList(devices);
    TFE_TensorHandle *matrix = handle_of(tensor_of(TF_FLOAT, 2, (int64_t[]){2, 3}, (float[]){1, 2, 3, 4, 5, 6}));
    printf("%d axes, %ld columns, %ld elements, on %s\n", TFE_TensorHandleNumDims(matrix, status),
           TFE_TensorHandleDim(matrix, 1, status), TFE_TensorHandleNumElements(matrix, status),
           TFE_TensorHandleDeviceName(matrix, status));
    TFE_TensorHandle *copy = TFE_TensorHandleCopyToDevice(matrix, context, "/job:localhost/replica:0/task:0/device:CPU:1", status);
    printf("copied to %s\n", TFE_TensorHandleBackingDeviceName(copy, status));
    show_handle("copy", copy);
    attributes(context, matrix);
    texts(context, arguments[0]);
    variable_and_function(context);
    if (!is_async) errors(context, matrix);
    TFE_DeleteTensorHandle(matrix);
    TFE_DeleteContext(context);
  }
}
