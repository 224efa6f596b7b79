/* Sets up, feeds, runs and shuts down a replicated graph with infeed. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support.h"

static TF_Session *session;
static TF_Output results[2];
static atomic_int code_of_starved = -1;

static void *starve(void *unused) {
  TF_Status *own = TF_NewStatus();
  TF_Tensor *value;
  TF_SessionRun(session, NULL, NULL, NULL, 0, results, &value, 1, NULL, 0, NULL, own);
  code_of_starved = TF_GetCode(own);
  TF_DeleteStatus(own);
  return NULL;
}

static void one_replica(void) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output inputs[] = {placeholder(graph, "a", TF_FLOAT, 0, NULL), placeholder(graph, "b", TF_FLOAT, 0, NULL)};
  TF_Output sum = binary(graph, "Sub", "difference", inputs[0], inputs[1]);
  TF_Operation *enqueue;
  session = new_session(graph);
  TF_Output shutdown = TF_SetupTPUExecution(session, 2, inputs, 1, &sum, results, &enqueue, status);
  OK();
  printf("%s, %s\n", TF_OperationName(results[0].oper), TF_OperationOpType(enqueue));
  for (int i = 1; i <= 3; i++) {
    TF_Tensor *values[] = {scalar(10 * i), scalar(i)};
    TF_SessionRun(session, NULL, inputs, values, 2, NULL, NULL, 0, (const TF_Operation **)&enqueue, 1, NULL, status);
    OK();
    TF_DeleteTensor(values[0]);
    TF_DeleteTensor(values[1]);
  }
  for (int i = 0; i < 3; i++) show("dequeued", fetch(session, results[0]));
  REQUIRE(!fetch(session, sum) && TF_GetCode(status) == TF_NOT_FOUND && !TF_GraphOperationByName(graph, "difference"));
  TF_SetupTPUExecution(session, 2, inputs, 1, results, results + 1, NULL, status);
  REQUIRE(TF_GetCode(status) == TF_FAILED_PRECONDITION);

  /* A shutdown ends only the waits that have begun. */
  pthread_t waiting;
  pthread_create(&waiting, NULL, starve, NULL);
  for (; code_of_starved < 0; usleep(10000)) {
    TF_ShutdownTPUExecution(session, shutdown, status);
    OK();
  }
  pthread_join(waiting, NULL);
  REQUIRE(code_of_starved == TF_CANCELLED);
  close_session(session);
  TF_DeleteGraph(graph);
}

static void two_replicas(int has_infeed) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT, 0, NULL), feeds[2];
  TF_Output group = constant(graph, "group", tensor_of(TF_INT32, 2, (int64_t[]){1, 2}, (int32_t[]){0, 1}));
  TF_Output share = binary(graph, "Div", "share", x, binary(graph, "CrossReplicaSum", "total", x, group));
  TF_Operation *enqueues[2];
  session = new_session(graph);
  TF_Output shutdown = TF_SetupReplicatedExecution(session, 2, 1, &x, 1, &share, feeds, results, has_infeed ? enqueues : NULL, status);
  OK();
  TF_Tensor *values[] = {scalar(1), scalar(3)}, *shares[2];
  TF_SessionRun(session, NULL, feeds, values, 2, results, shares, 2, (const TF_Operation **)enqueues, 2 * has_infeed, NULL, status);
  for (int i = 0; i < 2; i++) show("share", shares[i]), TF_DeleteTensor(values[i]);
  TF_ShutdownTPUExecution(session, shutdown, status);
  OK();
  close_session(session);
  TF_DeleteGraph(graph);
}

void replicas(char **arguments) {
  one_replica();
  two_replicas(0);
  two_replicas(1);
}
