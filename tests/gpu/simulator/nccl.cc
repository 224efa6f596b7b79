// NCCL, through shared memory, for threads and processes alike.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "simulator.h"

namespace {

constexpr int MAX_MEMBERS = 8, BYTES = 1, I32 = 2, I64 = 4, F32 = 7, F64 = 8, SUM = 0, MEAN = 4;

struct Id {
    char name[128];
};

struct Board {
    std::atomic<long> arrivals;
    int cards[MAX_MEMBERS];
    char inputs[MAX_MEMBERS][64 << 20];
};

struct Member {
    Board* board;
    int rank, size;
    long meetings = 0;

    void meet() {
        ++board->arrivals, ++meetings;
        while (board->arrivals < meetings * size) sched_yield();
    }

    // Runs `read` once every member's input is on the board.
    int exchange(Stream* stream, const void* input, size_t bytes, void* output, size_t output_bytes, Work read) {
        REQUIRE(bytes <= sizeof board->inputs[0] && board->cards[rank] == current_card());
        require_on_card(input, bytes), require_on_card(output, output_bytes);
        return enqueue(stream, "nccl", bytes,
                       [=] { memcpy(board->inputs[rank], input, bytes), meet(), read(), meet(); }),
               0;
    }

    template <class T>
    int sum(Stream* stream, const void* input, size_t all, T* output, size_t first, size_t count, int op) {
        REQUIRE(op == SUM || op == MEAN);
        return exchange(stream, input, all * sizeof(T), output, count * sizeof(T), [=] {
            for (size_t at = 0; at < count; ++at) {
                T total = 0;
                for (int member = 0; member < size; ++member) total += ((T*)board->inputs[member])[first + at];
                output[at] = op == MEAN ? total / size : total;
            }
        });
    }

    int sum(int type, Stream* stream, const void* input, size_t all, void* output, size_t first, size_t count, int op) {
        if (type == I32) return sum(stream, input, all, (int32_t*)output, first, count, op);
        if (type == I64) return sum(stream, input, all, (int64_t*)output, first, count, op);
        if (type == F32) return sum(stream, input, all, (float*)output, first, count, op);
        return REQUIRE(type == F64), sum(stream, input, all, (double*)output, first, count, op);
    }
};

}  // namespace

API ncclGetUniqueId(Id* id) {
    static std::atomic<int> made;
    snprintf(id->name, sizeof id->name, "/simulated-nccl-%d-%d", getpid(), made++);
    const int file = shm_open(id->name, O_CREAT | O_EXCL | O_RDWR, 0600);
    return REQUIRE(ftruncate(file, sizeof(Board)) == 0), close(file);
}

API ncclCommInitRank(Member** member, int size, Id id, int rank) {
    const int file = shm_open(id.name, O_RDWR, 0);
    Board* board = (Board*)mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(board != MAP_FAILED && size <= MAX_MEMBERS);
    board->cards[rank] = current_card();
    (*member = new Member{board, rank, size})->meet();
    for (int other = 0; other < rank; ++other) REQUIRE(board->cards[other] != current_card());
    return shm_unlink(id.name), close(file);
}

API ncclCommAbort(Member* member) { return munmap(member->board, sizeof(Board)), delete member, 0; }

API ncclAllReduce(const void* input, void* output, size_t count, int type, int op, Member* member, Stream* stream) {
    return member->sum(type, stream, input, count, output, 0, count, op);
}

API ncclReduceScatter(const void* input, void* output, size_t count, int type, int op, Member* member, Stream* stream) {
    return member->sum(type, stream, input, count * member->size, output, count * member->rank, count, op);
}

API ncclAllGather(const void* input, char* output, size_t bytes, int type, Member* member, Stream* stream) {
    REQUIRE(type == BYTES);
    return member->exchange(stream, input, bytes, output, bytes * member->size, [=] {
        for (int other = 0; other < member->size; ++other)
            memcpy(output + other * bytes, member->board->inputs[other], bytes);
    });
}

API ncclBroadcast(const void* input, void* output, size_t bytes, int type, int root, Member* member, Stream* stream) {
    REQUIRE(type == BYTES);
    return member->exchange(stream, input, bytes, output, bytes,
                            [=] { memcpy(output, member->board->inputs[root], bytes); });
}
