// Contexts, memory, streams, events and graphs.

#include <sys/mman.h>

#include <map>

#include "simulator.h"

namespace {

constexpr int OUT_OF_MEMORY = 2, NO_DEVICE = 100, BAD_MEMORY = 214;
constexpr size_t PAGE = 4096, PINNED = ~0ul;

struct Allocation {
    size_t bytes, card;
};

struct Event {
    Stream* stream = nullptr;
    size_t position = 0;
};

thread_local std::vector<int> contexts;
thread_local bool is_capturing = false;
std::mutex memory_lock;
std::map<const char*, Allocation> allocations;

size_t cards() { return setting("SIMULATED_GPUS", 2); }
size_t capacity() { return setting("SIMULATED_GPU_BYTES", 8ul << 30); }

size_t used() {
    size_t total = 0;
    for (auto& [start, held] : allocations) total += held.card == (size_t)current_card() ? held.bytes : 0;
    return total;
}

bool is_within(const void* pointer, size_t bytes, size_t card) {
    std::lock_guard held(memory_lock);
    auto found = allocations.upper_bound((const char*)pointer);
    if (found == allocations.begin()) return false;
    --found;
    return found->second.card == card && (const char*)pointer + bytes <= found->first + found->second.bytes;
}

size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

char* allocate(size_t bytes, size_t card) {
    REQUIRE(bytes > 0 && !is_capturing);
    bytes = (bytes + 255) / 256 * 256;
    char* pages = (char*)mmap(nullptr, whole_pages(bytes) + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mprotect(pages, whole_pages(bytes), PROT_READ | PROT_WRITE) == 0);
    char* start = (char*)memset(pages + whole_pages(bytes) - bytes, 0xff, bytes);
    allocations[start] = {bytes, card};
    return start;
}

int release(char* start) {
    current_card();
    std::lock_guard held(memory_lock);
    REQUIRE(allocations.count(start) && !is_capturing);
    const size_t bytes = allocations.extract(start).mapped().bytes;
    return munmap(start + bytes - whole_pages(bytes), whole_pages(bytes) + PAGE);
}

void run_until(Stream* stream, size_t position) {
    REQUIRE(!stream->captured && stream->card == current_card());
    for (; stream->done < position; ++stream->done, stream->pending.pop_front()) stream->pending.front()();
}

}  // namespace

int current_card() {
    REQUIRE(!contexts.empty());
    return contexts.back();
}

void require_on_card(const void* start, size_t bytes) {
    REQUIRE(bytes == 0 || is_within(start, bytes, current_card()));
}

void enqueue(Stream* stream, const char* what, size_t amount, Work work) {
    REQUIRE(stream->card == current_card());
    if (stream->captured) return stream->captured->push_back(work);
    static FILE* log = getenv("SIMULATED_GPU_LOG") ? fopen(getenv("SIMULATED_GPU_LOG"), "a") : nullptr;
    if (log) fprintf(log, "%s %zu\n", what, amount), fflush(log);
    stream->pending.push_back(work);
}

API cuInit(unsigned) { return cards() ? 0 : NO_DEVICE; }
API cuDriverGetVersion(int* version) { return *version = 13000, 0; }
API cuDeviceGetCount(int* count) { return *count = cards(), 0; }
API cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
API cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "simulated"), 0; }
API cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, device + 1, 16), 0; }

API cuDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int MAJOR = 75, MINOR = 76;
    REQUIRE(attribute == MAJOR || attribute == MINOR);
    return *value = attribute == MAJOR ? 9 : 0, 0;
}

API cuDevicePrimaryCtxRetain(intptr_t* context, int device) { return *context = device + 1, 0; }
API cuCtxPushCurrent_v2(intptr_t context) { return contexts.push_back(context - 1), 0; }
API cuCtxPopCurrent_v2(intptr_t* context) { return *context = current_card() + 1, contexts.pop_back(), 0; }

API cuMemAlloc_v2(char** start, size_t bytes) {
    std::lock_guard held(memory_lock);
    if (used() + bytes > capacity()) return OUT_OF_MEMORY;
    return *start = allocate(bytes, current_card()), 0;
}

API cuMemGetInfo_v2(size_t* free, size_t* total) {
    std::lock_guard held(memory_lock);
    return *total = capacity(), *free = capacity() - used(), 0;
}

API cuMemHostAlloc(char** start, size_t bytes, unsigned) {
    current_card();
    std::lock_guard held(memory_lock);
    return *start = allocate(bytes, PINNED), 0;
}

API cuMemFree_v2(char* start) { return release(start); }
API cuMemFreeHost(char* start) { return release(start); }

API cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream{current_card()}, 0; }
API cuStreamSynchronize(Stream* stream) { return run_until(stream, stream->done + stream->pending.size()), 0; }
API cuStreamQuery(Stream* stream) { return cuStreamSynchronize(stream); }
API cuStreamDestroy_v2(Stream* stream) { return REQUIRE(stream->pending.empty()), delete stream, 0; }

API cuEventCreate(Event** event, unsigned) { return current_card(), *event = new Event, 0; }
API cuEventRecord(Event* event, Stream* stream) { return *event = {stream, stream->done + stream->pending.size()}, 0; }
API cuEventSynchronize(Event* event) { return event->stream ? run_until(event->stream, event->position), 0 : 0; }
API cuEventDestroy_v2(Event* event) { return delete event, 0; }

API cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    require_on_card(to, bytes);
    REQUIRE(is_within(from, bytes, PINNED));
    return enqueue(stream, "upload", bytes, [=] { memcpy(to, from, bytes); }), 0;
}

API cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    require_on_card(from, bytes);
    if (bytes > setting("SIMULATED_GPU_READS", bytes)) return BAD_MEMORY;
    return enqueue(stream, "download", bytes, [=] { memcpy(to, from, bytes); }), 0;
}

API cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    require_on_card(from, bytes), require_on_card(to, bytes);
    return enqueue(stream, "copy", bytes, [=] { memcpy(to, from, bytes); }), 0;
}

API cuStreamBeginCapture_v2(Stream* stream, int) {
    REQUIRE(!stream->captured);
    return is_capturing = true, stream->captured = new std::vector<Work>, 0;
}

API cuStreamEndCapture(Stream* stream, std::vector<Work>** graph) {
    return is_capturing = false, *graph = stream->captured, stream->captured = nullptr, 0;
}

API cuGraphInstantiateWithFlags(std::vector<Work>** ready, std::vector<Work>* graph, unsigned long long) {
    return *ready = new std::vector<Work>(*graph), 0;
}

API cuGraphLaunch(std::vector<Work>* ready, Stream* stream) {
    return enqueue(stream, "graph", ready->size(),
                   [=] {
                       for (auto& work : *ready) work();
                   }),
           0;
}

API cuGraphDestroy(std::vector<Work>* graph) { return delete graph, 0; }
API cuGraphExecDestroy(std::vector<Work>* ready) { return current_card(), delete ready, 0; }
