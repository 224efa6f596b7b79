/* Runs the test's SavedModel on strings, and saves and restores it. Arguments: the model, and a checkpoint's prefix. */
#define _GNU_SOURCE
#include "support.h"

static TF_Session *load(const char *folder, const char *tag, TF_Graph *graph, TF_Buffer *meta_graph) {
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *session = TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, meta_graph, status);
  TF_DeleteSessionOptions(options);
  return session;
}

void saved_model(char **arguments) {
  TF_Graph *graph = TF_NewGraph();
  REQUIRE(!load("no/such/folder", "serve", graph, NULL));
  show_code("a missing folder");
  REQUIRE(!load(arguments[0], "train", graph, NULL));
  show_code("another tag");
  TF_Buffer *meta_graph = TF_NewBuffer();
  TF_Session *session = load(arguments[0], "serve", graph, meta_graph);
  OK();
  REQUIRE(memmem(meta_graph->data, meta_graph->length, "tensorflow/serving/predict", 26));
  TF_DeleteBuffer(meta_graph);

  /* The test passes the names of the call, the saver's call and the restorer's. */
  TF_Output words = named(graph, "serving_default_words"), file = named(graph, "saver_filename");
  TF_Operation *call = named(graph, arguments[2]).oper;
  show_shape("words", graph, words);
  for (int i = 0; i < TF_OperationNumOutputs(call); i++) show_shape("result", graph, output(call, i));
  const char *texts[] = {"fox", "a string that is too long to lie in its element", "Owl", "", "héron", "dog"};
  for (int count = 1; count <= COUNT(texts); count += 5) {
    TF_Tensor *value = strings(count, texts), *results[3];
    TF_Output tensors[] = {output(call, 0), output(call, 1), output(call, 2)};
    TF_SessionRun(session, NULL, &words, &value, 1, tensors, results, 3, NULL, 0, NULL, status);
    TF_DeleteTensor(value);
    for (int i = 0; i < 3; i++) show("result", results[i]);
  }
  TF_DeleteTensor(step(session, file, strings(-1, (const char **)&arguments[1]), named(graph, arguments[3])));
  OK();
  show("count", step(session, words, strings(1, texts), output(call, 0)));
  step(session, file, strings(-1, (const char **)&arguments[1]), output(named(graph, arguments[4]).oper, -1));
  OK();
  show("count after a restore", step(session, words, strings(1, texts), output(call, 0)));

  /* The graph may grow after it was loaded, and the session keeps it alive. */
  TF_Output negated = unary(graph, "Neg", "negated", output(call, 1));
  TF_DeleteGraph(graph);
  show("negated", step(session, words, strings(2, texts), negated));
  REQUIRE(!fetch(session, negated));
  show_code("no feed");
  REQUIRE(!step(session, words, scalar(1), negated));
  REQUIRE(TF_GetCode(status) != TF_OK);
  close_session(session);
}
