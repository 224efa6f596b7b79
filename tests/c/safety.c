/* What must hold here, whatever TensorFlow does. Arguments: a model that reads the file `secret` beside it, and that. */
#include "support.h"

#define REFUSED(code, naming) REQUIRE(TF_GetCode(status) == code && strstr(TF_Message(status), naming))

enum { MANY = 5000 };

static void files(const char *folder, const char *secret) {
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = TF_LoadSessionFromSavedModel(NULL, NULL, folder, (const char *[]){"serve"}, 1, graph, NULL, status);
  OK();
  TF_Output path = named(graph, "path");
  REQUIRE(!fetch(session, named(graph, "steal")));
  REFUSED(TF_PERMISSION_DENIED, "secret");
  show("fed", step(session, path, strings(-1, &secret), named(graph, "read")));
  REQUIRE(!fetch(session, named(graph, "steal")));
  REFUSED(TF_PERMISSION_DENIED, "secret");
  /* A folder's name does not open what is in it, or beside it. */
  const char *near[] = {"beside", "save_inside"};
  for (int i = 0; i < COUNT(near); i++) {
    step(session, path, strings(-1, &folder), output(named(graph, near[i]).oper, -1));
    REFUSED(TF_PERMISSION_DENIED, "may not");
  }
  close_session(session);
  TF_DeleteGraph(graph);
}

/* Neither a fed buffer nor a result is a way to change a variable. */
static void memory(void) {
  static float values[MANY] = {1};
  TF_Graph *graph = TF_NewGraph();
  TF_OperationDescription *description = TF_NewOperation(graph, "VariableV2", "variable");
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", (int64_t[]){MANY}, 1);
  TF_Output variable = finish(description), x = placeholder(graph, "x", TF_FLOAT, -1, NULL);
  TF_Session *session = new_session(graph);
  TF_Tensor *fed = TF_NewTensor(TF_FLOAT, (int64_t[]){MANY}, 1, values, sizeof values, NULL, NULL);
  step(session, x, fed, output(binary(graph, "Assign", "assign", variable, x).oper, -1));
  values[0] = 2;
  for (int i = 0; i < 2; i++) {
    TF_Tensor *value = fetch(session, variable);
    REQUIRE(*(float *)TF_TensorData(value) == 1);
    *(float *)TF_TensorData(value) = 3;
    TF_DeleteTensor(value);
  }
  close_session(session);
  TF_DeleteGraph(graph);
}

static void mistakes(void) {
  TF_Graph *graph = TF_NewGraph(), *other = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT, 0, NULL), inner = unary(graph, "Exp", "inner", x), slope;
  TF_Output y = unary(graph, "Sin", "y", inner), foreign = placeholder(other, "x", TF_FLOAT, 0, NULL);
  TF_Session *session = new_session(graph);
  fetch(session, output(NULL, 0));
  REFUSED(TF_INVALID_ARGUMENT, "null");
  fetch(session, output(x.oper, 1));
  REFUSED(TF_OUT_OF_RANGE, "no output 1");
  fetch(session, foreign);
  REFUSED(TF_INVALID_ARGUMENT, "another graph");
  fetch(NULL, x);
  REFUSED(TF_INVALID_ARGUMENT, "session");
  fetch(session, binary(graph, "ScalarSummary", "summary", constant(graph, "tag", strings(-1, (const char *[]){"t"})), x));
  REFUSED(TF_UNIMPLEMENTED, "ScalarSummary");
  TF_AddGradients(graph, &y, 1, &x, 1, NULL, status, &slope);
  TF_Tensor *values[] = {scalar(1), scalar(2)}, *result;
  TF_SessionRun(session, NULL, (TF_Output[]){x, inner}, values, 2, &slope, &result, 1, NULL, 0, NULL, status);
  REFUSED(TF_UNIMPLEMENTED, "inner");
  TF_DeleteTensor(values[0]);
  TF_DeleteTensor(values[1]);

  TF_OperationDescription *description = TF_NewOperation(graph, "InfeedDequeue", "starved");
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", NULL, 0);
  TF_Output starved = finish(description);
  TF_Buffer ten_milliseconds = {"\x10\x0a", 2, NULL};
  TF_SessionRun(session, &ten_milliseconds, NULL, NULL, 0, &starved, &result, 1, NULL, 0, NULL, status);
  REFUSED(TF_DEADLINE_EXCEEDED, "10ms");

  REQUIRE(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){-1}, 1, 4) && !TF_AllocateTensor(TF_FLOAT, NULL, 0, SIZE_MAX));
  REQUIRE(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){1L << 40, 1L << 40}, 2, 4) && !TF_AllocateTensor(99, NULL, 0, 4));
  REQUIRE(!TF_LoadLibrary("ops.so", status));
  REFUSED(TF_UNIMPLEMENTED, "TF_LoadLibrary");
  close_session(session);
  TF_DeleteGraph(graph);
  TF_DeleteGraph(other);
}

void safety(char **arguments) {
  files(arguments[0], arguments[1]);
  memory();
  mistakes();
}
