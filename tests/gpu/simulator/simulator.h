// A stand-in for NVIDIA's driver and libraries that computes on the host, for machines without a GPU.
//
// It follows their documentation, and is strict where they are: work runs only when its stream is waited for, memory
// starts as NaNs and ends at a page that faults, and a misuse ends the process. It cannot show that a card agrees.
//
//   SIMULATED_GPUS        how many cards there are (2)
//   SIMULATED_GPU_BYTES   the memory of each
//   SIMULATED_GPU_READS   the most bytes that a copy to the host has without failing
//   SIMULATED_GPU_LOG     a file that gets a line for each copy, launch and collective
//   SIMULATED_GPU_NVRTC   the real NVRTC, which must then compile each source too
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#define API extern "C" int
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "simulator: %s needs %s\n", __func__, #condition), abort()))

using Work = std::function<void()>;

struct Stream {
    int card;
    std::deque<Work> pending;
    size_t done = 0;
    std::vector<Work>* captured = nullptr;
};

// The card of this thread's context.
int current_card();
// `what` and `amount` go to the log, unless the stream is being captured.
void enqueue(Stream* stream, const char* what, size_t amount, Work work);
void require_on_card(const void* start, size_t bytes);

inline size_t setting(const char* name, size_t otherwise) {
    return getenv(name) ? strtoull(getenv(name), nullptr, 10) : otherwise;
}
