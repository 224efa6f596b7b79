/* Tensors, and what a graph can do apart from training: answer questions, import, call functions and loop. */
#include "support.h"

static void count_call(void *data, size_t length, void *calls) { ++*(int *)calls; }

static void tensors(void) {
  _Alignas(64) float values[] = {1, 2, 3, 4, 5, 6};
  int calls = 0;
  TF_Tensor *own = TF_NewTensor(TF_FLOAT, (int64_t[]){2, 3}, 2, values, sizeof values, count_call, &calls);
  REQUIRE(TF_TensorData(own) == values && TF_TensorByteSize(own) == sizeof values && !TF_TensorMaybeMove(own));
  TF_Tensor *view = TF_AllocateTensor(TF_INT32, (int64_t[]){0}, 1, 0);
  TF_TensorBitcastFrom(own, TF_INT32, view, (int64_t[]){5}, 1, status);
  show_code("a cast to another size");
  TF_TensorBitcastFrom(own, TF_INT32, view, (int64_t[]){6}, 1, status);
  TF_DeleteTensor(own);
  REQUIRE(calls == 0);
  show("bits", view);
  REQUIRE(calls == 1);
  REQUIRE(!TF_NewTensor(TF_FLOAT, (int64_t[]){7}, 1, values, sizeof values, count_call, &calls) && calls == 2);
  for (int dtype = TF_FLOAT; dtype <= TF_UINT64; dtype++) printf("%zu ", TF_DataTypeSize(dtype));
}

static void questions(TF_Graph *graph) {
  TF_Output x = placeholder(graph, "x", TF_FLOAT, 2, (int64_t[]){-1, 4});
  TF_OperationDescription *description = describe(graph, "Split", "split", 2, (TF_Output[]){constant(graph, "axis", integer(1)), x});
  TF_SetAttrInt(description, "num_split", 2);
  TF_Operation *split = finish(description).oper;
  description = TF_NewOperation(graph, "AddN", "sum");
  TF_AddInputList(description, (TF_Output[]){output(split, 1), output(split, 0), output(split, 1)}, 3);
  TF_AddControlInput(description, x.oper);
  TF_SetDevice(description, "/cpu:0");
  TF_Output sum = finish(description);
  show_shape("sum", graph, sum);
  printf("%s on %s has %d inputs, %d in its list; %d outputs, %d consumers, %d controls, %d controlled\n",
         TF_OperationOpType(sum.oper), TF_OperationDevice(sum.oper), TF_OperationNumInputs(sum.oper),
         TF_OperationInputListLength(sum.oper, "inputs", status), TF_OperationOutputListLength(split, "output", status),
         TF_OperationOutputNumConsumers(output(split, 1)), TF_OperationNumControlInputs(sum.oper),
         TF_OperationNumControlOutputs(x.oper));
  TF_Output source = TF_OperationInput((TF_Input){sum.oper, 2});
  REQUIRE(source.oper == split && source.index == 1);

  /* No step can run a queue here, but a graph can hold one. */
  description = TF_NewOperation(graph, "FIFOQueueV2", "queue");
  TF_SetAttrTypeList(description, "component_types", (TF_DataType[]){TF_FLOAT, TF_QINT8}, 2);
  TF_SetAttrShapeList(description, "shapes", (const int64_t *[]){(int64_t[]){2, 3}, (int64_t[]){4}}, (int[]){2, 1}, 2);
  TF_SetAttrString(description, "shared_name", "line", 4);
  TF_Operation *queue = finish(description).oper;
  const char *names[] = {"component_types", "shapes", "capacity", "shared_name"};
  for (int i = 0; i < COUNT(names); i++) {
    TF_AttrMetadata about = TF_OperationGetAttrMetadata(queue, names[i], status);
    printf("%s: %d %ld %d %ld\n", names[i], about.is_list, about.list_size, about.type, about.total_size);
  }
  int64_t *sizes[2], storage[3], capacity;
  int ranks[2];
  TF_DataType types[2];
  TF_OperationGetAttrShapeList(queue, "shapes", sizes, ranks, 2, storage, 2, status);
  show_code("too little storage");
  TF_OperationGetAttrShapeList(queue, "shapes", sizes, ranks, 2, storage, 3, status);
  TF_OperationGetAttrTypeList(queue, "component_types", types, 2, status);
  TF_OperationGetAttrInt(queue, "capacity", &capacity, status);
  printf("%d %d %ld %ld %d %ld\n", ranks[0], ranks[1], sizes[0][1], sizes[1][0], types[1], capacity);
  TF_OperationGetAttrInt(queue, "shapes", &capacity, status);
  show_code("another kind");

  TF_Output open = placeholder(graph, "open", TF_FLOAT, -1, NULL);
  show_shape("open", graph, open);
  TF_GraphSetTensorShape(graph, open, (int64_t[]){2, 5}, 2, status);
  TF_GraphSetTensorShape(graph, open, (int64_t[]){3, -1}, 2, status);
  show_code("another shape");
  show_shape("later", graph, unary(graph, "Neg", "later", open));
  TF_Tensor *known;
  REQUIRE(TF_TryEvaluateConstant(graph, unary(graph, "Shape", "shape", open), &known, status));
  show("constant", known);
  REQUIRE(!TF_TryEvaluateConstant(graph, sum, &known, status));

  struct { const char *op, *name; int count; TF_Output second; } wrong[] = {
      {"Mul", "x", 2, x}, {"Mul", "mixed", 2, named(graph, "axis")}, {"Mul", "short", 1, x},
      {"NoSuchOp", "unknown", 0, x}, {"Cast", "no_attribute", 1, x}, {"Assign", "no_reference", 2, x}};
  for (int i = 0; i < COUNT(wrong); i++) {
    REQUIRE(!TF_FinishOperation(describe(graph, wrong[i].op, wrong[i].name, wrong[i].count, (TF_Output[]){x, wrong[i].second}), status));
    show_code(wrong[i].name);
  }
}

static void imports(TF_Graph *source) {
  TF_Buffer *stored = TF_NewBuffer();
  TF_GraphToGraphDef(source, stored, status);
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = new_session(graph);
  TF_ImportGraphDefOptions *options = TF_NewImportGraphDefOptions();
  TF_Output given = constant(graph, "given", tensor_of(TF_FLOAT, 2, (int64_t[]){1, 4}, (float[]){1, 2, 3, 4})), *returned;
  TF_ImportGraphDefOptionsSetPrefix(options, "copy");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, given);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 3, given);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "x", given.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "sum", 0);
  TF_ImportGraphDefResults *results = TF_GraphImportGraphDefWithResults(graph, stored, options, status);
  OK();
  int count, *indices;
  const char **names;
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indices);
  printf("%d unused: %s %d\n", count, names[0], indices[0]);
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &returned);
  show(TF_OperationName(returned->oper), fetch(session, *returned));
  TF_DeleteImportGraphDefResults(results);
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_GraphImportGraphDef(graph, stored, options, status);
  OK();
  show("again", fetch(session, named(graph, "copy_1/sum")));
  size_t cursor = 0;
  for (count = 0; TF_GraphNextOperation(graph, &cursor);) count++;
  printf("%d operations\n", count);
  TF_Buffer garbage = {"\xff\xff\xff", 3, NULL};
  TF_GraphImportGraphDef(graph, &garbage, options, status);
  show_code("garbage");
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(stored);
  close_session(session);
  TF_DeleteGraph(graph);
}

static void functions_and_loops(void) {
  TF_Graph *body = TF_NewGraph(), *graph = TF_NewGraph();
  TF_Output inputs[] = {placeholder(body, "A", TF_FLOAT, 0, NULL), placeholder(body, "b", TF_FLOAT, 0, NULL)};
  TF_Output outputs[] = {binary(body, "Mul", "a", unary(body, "Exp", "scope/exp", inputs[0]), inputs[1]), inputs[1]};
  REQUIRE(!TF_GraphToFunction(body, "f", 0, 1, (const TF_Operation *[]){outputs[0].oper}, 2, inputs, 1, outputs, NULL, NULL, NULL, status));
  show_code("a body with a gap");
  TF_Function *function = TF_GraphToFunction(body, "Scaled", 0, -1, NULL, 2, inputs, 2, outputs, NULL, NULL, "", status);
  OK();
  TF_Buffer *stored = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, stored, status);
  TF_DeleteFunction(function);
  function = TF_FunctionImportFunctionDef(stored->data, stored->length, status);
  TF_GraphCopyFunction(graph, function, NULL, status);
  OK();
  TF_Output x = placeholder(graph, "x", TF_FLOAT, 0, NULL), call = binary(graph, "Scaled", "call", x, x);
  TF_Session *session = new_session(graph);
  show(TF_FunctionName(function), step(session, x, scalar(2), call));

  TF_Output initial[] = {constant(graph, "zero", integer(0)), x}, exits[2];
  TF_WhileParams abandoned = TF_NewWhile(graph, initial, 2, status), loop = TF_NewWhile(graph, initial, 2, status);
  TF_AbortWhile(&abandoned);
  loop.cond_output = binary(loop.cond_graph, "Less", "less", loop.cond_inputs[0], constant(loop.cond_graph, "five", integer(5)));
  loop.body_outputs[0] = binary(loop.body_graph, "Add", "next", loop.body_inputs[0], constant(loop.body_graph, "one", integer(1)));
  loop.body_outputs[1] = unary(loop.body_graph, "Cos", "cos", loop.body_inputs[1]);
  loop.name = "loop";
  TF_FinishWhile(&loop, status, exits);
  OK();
  show("steps", step(session, x, scalar(2), exits[0]));
  show("cosine", step(session, x, scalar(2), exits[1]));

  TF_DeviceList *devices = TF_SessionListDevices(session, status);
  printf("%d %s %s\n", TF_DeviceListCount(devices), TF_DeviceListName(devices, 0, status), TF_DeviceListType(devices, 0, status));
  REQUIRE(!TF_DeviceListName(devices, 1, status));
  show_code("a device too many");
  TF_DeleteDeviceList(devices);
  TF_CloseSession(session, status);
  REQUIRE(!step(session, x, scalar(2), call));
  show_code("a closed session");
  TF_DeleteSession(session, status);
  TF_DeleteBuffer(stored);
  TF_DeleteFunction(function);
  TF_DeleteGraph(body);
  TF_DeleteGraph(graph);
}

void graphs(char **arguments) {
  TF_Graph *graph = TF_NewGraph();
  tensors();
  questions(graph);
  imports(graph);
  TF_DeleteGraph(graph);
  functions_and_loops();
}
