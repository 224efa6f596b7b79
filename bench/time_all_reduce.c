/* Times an MPI's in-place float32 sum as `ringstep bench all-reduce --json` times ours. Arguments: sizes in bytes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 21, ALIGNMENT = 64 };

/* An MPI that spins while ranks outnumber cores would take hours over the usual repeats and samples. */
static const double LONGEST_SAMPLE_SECONDS = 0.02, LONGEST_SIZE_SECONDS = 3;

static int by_value(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static void fill(float *data, long len, float factor) {
  for (long index = 0; index < len; index++) data[index] = factor * (float)(index % 97 + 1);
}

/* The time of one sum on the slowest rank. */
static double sample(float *data, long len, int repeats) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (int turn = 0; turn < repeats; turn++) {
    MPI_Allreduce(MPI_IN_PLACE, data, (int)len, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
  double seconds = (MPI_Wtime() - start) / repeats;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int argument = 1; argument < argc; argument++) {
    long bytes = atol(argv[argument]), len = bytes / (long)sizeof(float);
    float *data = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    if (!data) MPI_Abort(MPI_COMM_WORLD, 1);

    fill(data, len, 1);
    double latest = sample(data, len, 1), samples[SAMPLES];
    for (long index = 0; index < len; index++) {
      if (data[index] != (float)(size * (index % 97 + 1))) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    int count = 0;
    for (double spent = 0; count < SAMPLES && spent < LONGEST_SIZE_SECONDS; count++) {
      int repeats = len < 2000 ? 200 : len < 100000 ? 10 : 1;
      if (repeats * latest > LONGEST_SAMPLE_SECONDS) repeats = 1 + (int)(LONGEST_SAMPLE_SECONDS / latest);
      fill(data, len, rank % 2 ? -1 : 1);
      latest = samples[count] = sample(data, len, repeats);
      spent += latest * repeats;
    }
    qsort(samples, count, sizeof *samples, by_value);
    if (rank == 0) printf("{\"bytes\": %ld, \"microseconds\": %f}\n", bytes, 1e6 * samples[count / 2]);
    free(data);
  }
  MPI_Finalize();
  return 0;
}
