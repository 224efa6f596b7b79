/* What the digits example costs a process in memory and in threads. The first argument is that model. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static atomic_int started;

/* The library's calls come here first. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
  __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
  started++;
  return create(thread, attributes, run, argument);
}

static TF_Session *load(const char *folder, TF_Graph *graph, char threads) {
  /* intra_op_parallelism_threads and inter_op_parallelism_threads */
  const char config[] = {0x10, threads, 0x28, threads};
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_SetConfig(options, config, sizeof config, status);
  TF_Session *session = TF_LoadSessionFromSavedModel(options, NULL, folder, (const char *[]){"serve"}, 1, graph, NULL, status);
  OK();
  TF_DeleteSessionOptions(options);
  return session;
}

static void call(TF_Session *session, TF_Graph *graph, char **names, int64_t rows) {
  TF_Tensor *pixels = TF_AllocateTensor(TF_FLOAT, (int64_t[]){rows, 64}, 2, rows * 64 * sizeof(float));
  TF_DeleteTensor(step(session, named(graph, names[0]), pixels, named(graph, names[1])));
  OK();
}

/* Prints the heap's bytes in use and the resident pages after each of 1,000 cycles. */
void cycles(char **arguments) {
  for (int cycle = 0; cycle < 1000; cycle++) {
    TF_Graph *graph = TF_NewGraph();
    TF_Session *session = load(arguments[0], graph, 2);
    call(session, graph, arguments + 1, 1024);
    close_session(session);
    TF_DeleteGraph(graph);
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    printf("%zu %ld\n", mallinfo2().uordblks, pages);
  }
}

/* Prints how many threads were started for a budget of one, and then of three. */
void threads(char **arguments) {
  for (char budget = 1; budget <= 3; budget += 2) {
    TF_Graph *graph = TF_NewGraph();
    TF_Session *session = load(arguments[0], graph, budget);
    call(session, graph, arguments + 1, 8192);
    /* The child of a fork has none of those threads, and must not wait for them. */
    int outcome;
    if (!fork()) call(session, graph, arguments + 1, 8192), _exit(0);
    REQUIRE(wait(&outcome) > 0 && outcome == 0);
    close_session(session);
    TF_DeleteGraph(graph);
    printf("%d\n", started);
  }
}
