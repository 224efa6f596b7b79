/* A variable on a parallel device. Arguments: its two components, and perhaps a file for each ServerDef of a cluster:
   the client's, and then those of workers to start here. */
#include "support.h"

static const char *NAME = "/job:localhost/replica:0/task:0/device:CUSTOM:0";

static void show_parts(TFE_Context *context, TFE_TensorHandle *tensor) {
  TFE_TensorHandle *parts[2];
  int count = 2;
  TFE_Op *op = new_op(context, "TPUReplicatedOutput", TFE_TensorHandleDeviceName(tensor, status), tensor, NULL);
  TFE_OpSetAttrInt(op, "num_replicas", 2);
  TFE_Execute(op, parts, &count, status);
  OK();
  for (int i = 0; i < 2; i++) show_handle(TFE_TensorHandleBackingDeviceName(parts[i], status), parts[i]);
  TFE_DeleteOp(op);
  TFE_DeleteTensorHandle(tensor);
}

static size_t read_file(const char *path, char *content) {
  FILE *file = fopen(path, "rb");
  size_t length = fread(content, 1, 1024, file);
  fclose(file);
  return length;
}

void two_devices(char **arguments) {
  TFE_Context *context = new_context(2, 0);
  TF_Server *worker = NULL;
  char proto[1024];
  if (arguments[2]) {
    worker = TF_NewServer(proto, read_file(arguments[3], proto), status);
    OK();
    TF_ServerStart(worker, status);
    TFE_ContextSetServerDef(context, 0, proto, read_file(arguments[2], proto), status);
    OK();
  }
  TFE_RegisterParallelDevice(context, NAME, (const char **)arguments, 2, status);
  OK();
  TFE_RegisterParallelDevice(context, NAME, (const char **)arguments, 2, status);
  REQUIRE(TF_GetCode(status) == TF_ALREADY_EXISTS);

  TFE_TensorHandle *variable = new_variable(context, NAME), *twenty = handle_of(scalar(20));
  const char *device = TFE_TensorHandleDeviceName(variable, status);
  execute(new_op(context, "AssignVariableOp", device, variable, twenty));
  OK();
  show_parts(context, read_variable(context, device, variable));

  TFE_TensorHandle *parts[] = {handle_of(scalar(3)), handle_of(scalar(-2))};
  TFE_Op *op = new_op(context, "TPUReplicatedInput", device, NULL, NULL);
  TFE_OpAddInputList(op, parts, 2, status);
  TFE_TensorHandle *packed = execute(op);
  execute(new_op(context, "AssignAddVariableOp", device, variable, packed));
  OK();
  show_parts(context, read_variable(context, device, variable));
  show_parts(context, execute(new_op(context, "DeviceID", device, NULL, NULL)));
  REQUIRE(!TFE_TensorHandleResolve(packed, status) && TF_GetCode(status) == TF_UNIMPLEMENTED);

  TFE_CancellationManager *manager = TFE_NewCancellationManager();
  op = new_op(context, "Mul", device, packed, packed);
  TFE_OpSetCancellationManager(op, manager, status);
  TFE_CancellationManagerStartCancel(manager);
  REQUIRE(!execute(op) && TF_GetCode(status) == TF_CANCELLED);
  TFE_DeleteCancellationManager(manager);

  execute(new_op(context, "DestroyResourceOp", device, variable, NULL));
  OK();
  TFE_TensorHandle *handles[] = {variable, twenty, packed, parts[0], parts[1]};
  for (int i = 0; i < COUNT(handles); i++) TFE_DeleteTensorHandle(handles[i]);
  TFE_DeleteContext(context);
  TF_DeleteServer(worker);
}
