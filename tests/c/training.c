/* Builds a network with both kinds of variable, trains it, and saves and restores it. Argument: a checkpoint's prefix. */
#include "support.h"

enum { ROWS = 16, FEATURES = 3, HIDDEN = 5 };

static TF_Tensor *noise(int64_t rows, int64_t columns) {
  static uint32_t state = 1;
  float values[ROWS * HIDDEN];
  for (int i = 0; i < rows * columns; i++) values[i] = ((state = state * 1664525 + 1013904223) >> 8) / 8388608.0f - 1;
  return tensor_of(TF_FLOAT, 2, (int64_t[]){rows, columns}, values);
}

static TF_Output variable(TF_Graph *graph, const char *op, const char *name, int64_t rows, int64_t columns) {
  TF_OperationDescription *description = TF_NewOperation(graph, op, name);
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", (int64_t[]){rows, columns}, 2);
  TF_SetAttrString(description, "shared_name", name, strlen(name));
  return finish(description);
}

static void fit(TF_Session *session, TF_Graph *graph, TF_Tensor **data, int steps) {
  TF_Output feeds[] = {named(graph, "x"), named(graph, "y")}, loss = named(graph, "loss");
  const TF_Operation *updates[] = {named(graph, "update_first").oper, named(graph, "update_second").oper};
  TF_Tensor *value;
  for (int i = 0; i < steps; i++) {
    TF_SessionRun(session, NULL, feeds, data, 2, NULL, NULL, 0, updates, 2, NULL, status);
    OK();
  }
  TF_SessionRun(session, NULL, feeds, data, 2, &loss, &value, 1, NULL, 0, NULL, status);
  show("loss", value);
}

static void save_and_restore(TF_Graph *graph, TF_Session *trained, TF_Output *values, const char *prefix) {
  TF_Output first = named(graph, "first"), second = named(graph, "second");
  TF_Output inputs[] = {placeholder(graph, "prefix", TF_STRING, 0, NULL),
                        constant(graph, "keys", strings(2, (const char *[]){"first", "second"})),
                        constant(graph, "slices", strings(2, (const char *[]){"", ""}))};
  TF_OperationDescription *description = describe(graph, "SaveV2", "save", 3, inputs);
  TF_AddInputList(description, values, 2);
  step(trained, inputs[0], strings(-1, &prefix), output(finish(description).oper, -1));
  OK();

  /* This time the path is a constant of the program's own. */
  inputs[0] = constant(graph, "path", strings(-1, &prefix));
  description = describe(graph, "RestoreV2", "restore", 3, inputs);
  TF_SetAttrTypeList(description, "dtypes", (TF_DataType[]){TF_FLOAT, TF_FLOAT}, 2);
  TF_Operation *restore = finish(description).oper;
  TF_Session *fresh = new_session(graph);
  REQUIRE(!fetch(fresh, values[1]));
  show_code("a variable without a value");
  run_node(fresh, binary(graph, "Assign", "restore_first", first, output(restore, 0)));
  run_node(fresh, binary(graph, "AssignVariableOp", "restore_second", second, output(restore, 1)));
  show("first", fetch(fresh, first));
  show("second", fetch(fresh, values[1]));
  close_session(fresh);
}

static void other_gradients(void) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT, 0, NULL), unused = placeholder(graph, "unused", TF_FLOAT, 0, NULL);
  TF_Output square = binary(graph, "Mul", "square", x, x), wave = unary(graph, "Sin", "wave", square);
  TF_Output ys[] = {binary(graph, "Mul", "product", wave, x), unary(graph, "Cos", "cosine", wave)}, xs[] = {x, square}, slopes[2], curvature;
  TF_Output seeds[] = {constant(graph, "two", scalar(2)), constant(graph, "three", scalar(3))};
  TF_Session *session = new_session(graph);
  TF_AddGradientsWithPrefix(graph, "seeded", ys, 2, xs, 2, seeds, status, slopes);
  OK();
  REQUIRE(!strncmp(TF_OperationName(slopes[0].oper), "seeded/", 7));
  show("by x", step(session, x, scalar(0.7f), slopes[0]));
  show("by what follows from x", step(session, x, scalar(0.7f), slopes[1]));
  TF_AddGradients(graph, slopes, 1, &x, 1, NULL, status, &curvature);
  OK();
  show("again", step(session, x, scalar(0.7f), curvature));
  TF_AddGradientsWithPrefix(graph, "seeded", ys, 2, xs, 2, seeds, status, slopes);
  show_code("a prefix in use");
  TF_AddGradients(graph, ys, 1, &unused, 1, NULL, status, slopes);
  show_code("an unconnected input");
  TF_Output stopped = unary(graph, "StopGradient", "stopped", wave);
  TF_AddGradients(graph, &stopped, 1, &x, 1, NULL, status, slopes);
  OK();
  REQUIRE(!slopes[0].oper);
  close_session(session);
  TF_DeleteGraph(graph);
}

void training(char **arguments) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT, 2, (int64_t[]){-1, FEATURES});
  TF_Output y = placeholder(graph, "y", TF_FLOAT, 2, (int64_t[]){-1, 1});
  TF_Output first = variable(graph, "VariableV2", "first", FEATURES, HIDDEN);
  TF_Output second = variable(graph, "VarHandleOp", "second", HIDDEN, 1);
  TF_OperationDescription *reading = describe(graph, "ReadVariableOp", "read", 1, &second);
  TF_SetAttrType(reading, "dtype", TF_FLOAT);
  TF_Output weights[] = {first, finish(reading)}, slopes[2];
  TF_Output hidden = unary(graph, "Tanh", "hidden", binary(graph, "MatMul", "sums", x, first));
  TF_Output errors = binary(graph, "SquaredDifference", "errors", binary(graph, "MatMul", "guess", hidden, weights[1]), y);
  TF_Output axes = constant(graph, "axes", tensor_of(TF_INT32, 1, (int64_t[]){2}, (int32_t[]){0, 1}));
  TF_Output loss = binary(graph, "Mean", "loss", errors, axes), rate = constant(graph, "rate", scalar(0.2f));
  TF_AddGradients(graph, &loss, 1, weights, 2, NULL, status, slopes);
  OK();
  show_shape("hidden", graph, hidden);
  show_shape("variable", graph, first);

  /* Neither update may run before both gradients have read the weights. */
  TF_OperationDescription *updates[] = {
      describe(graph, "ApplyGradientDescent", "update_first", 3, (TF_Output[]){first, rate, slopes[0]}),
      describe(graph, "ResourceApplyGradientDescent", "update_second", 3, (TF_Output[]){second, rate, slopes[1]})};
  for (int i = 0; i < 2; i++) {
    TF_AddControlInput(updates[i], slopes[1 - i].oper);
    finish(updates[i]);
  }
  TF_Session *session = new_session(graph);
  run_node(session, binary(graph, "Assign", "start_first", first, constant(graph, "a", noise(FEATURES, HIDDEN))));
  run_node(session, binary(graph, "AssignVariableOp", "start_second", second, constant(graph, "b", noise(HIDDEN, 1))));
  TF_Tensor *data[2];
  data[0] = noise(ROWS, FEATURES);
  data[1] = noise(ROWS, 1);
  for (int round = 0; round < 4; round++) fit(session, graph, data, 10 * round);
  save_and_restore(graph, session, weights, arguments[0]);
  close_session(session);
  TF_DeleteTensor(data[0]);
  TF_DeleteTensor(data[1]);
  TF_DeleteGraph(graph);
  other_gradients();
}
