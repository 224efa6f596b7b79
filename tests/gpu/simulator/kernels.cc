// NVRTC and modules. The "machine code" of a kernel is its source, which g++ compiles when it is first launched.
//
// Each thread of a block is a fiber. Blocks run last to first, and a warp runs on until it meets a barrier, so that
// a kernel which counts on any order gives wrong results.

#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "device.h"
#include "simulator.h"

namespace {

constexpr int WARP = 32, MAX_THREADS = 1024, MAX_ARGUMENT_BYTES = 4096;
constexpr char END_OF_PRELUDE[] = "INLINE void part0(";

struct Module {
    std::string prelude, source, name;
    int card;
    void (*run)(const uint64_t*) = nullptr;
};

std::mutex device_lock;
std::set<Module*> uncompiled;

// One call of the compiler serves all modules that have been loaded since the last.
void compile_all() {
    std::string folder = std::filesystem::temp_directory_path() / "simulator-XXXXXX";
    REQUIRE(mkdtemp(folder.data()));
    std::ofstream file(folder + "/all.cc");
    file << "#define ON_DEVICE\n#include \"" SOURCE_FOLDER "/device.h\"\n" << (*uncompiled.begin())->prelude;
    for (Module* module : uncompiled) {
        std::string source = module->source, name = "kernel" + std::to_string((uintptr_t)module);
        source.replace(source.find("extern \"C\""), 10, "static");
        file << "namespace of_" << name << " {\n"
             << source << "extern \"C\" void " << name << "(const unsigned long* values) { call(" << module->name
             << ", values); }\n}\n";
    }
    file.close();
    const std::string flags =
        "-std=c++17 -Og -w -shared -fPIC -ffp-contract=off -fsanitize-undefined-trap-on-error "
        "-fsanitize=alignment,bounds,shift-exponent,integer-divide-by-zero,signed-integer-overflow";
    REQUIRE(system(("cd " + folder + " && g++ " + flags + " all.cc -o all.so").c_str()) == 0);
    void* library = dlopen((folder + "/all.so").c_str(), RTLD_NOW);
    REQUIRE(library);
    *(Thread**)dlsym(library, "current") = &running;
    for (Module* module : uncompiled)
        module->run = (decltype(module->run))dlsym(library, ("kernel" + std::to_string((uintptr_t)module)).c_str());
    uncompiled.clear();
    std::filesystem::remove_all(folder);
}

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf place;
    State state;
    int line;
    uint64_t offered, received;
    unsigned partner;
    char stack[128 << 10];
};

Fiber* fibers[MAX_THREADS];
jmp_buf scheduler;
std::function<void()> kernel;

void yield(State state) {
    Fiber* own = fibers[running.thread.x];
    own->state = state;
    if (!_setjmp(own->place)) _longjmp(scheduler, 1);
}

void resume(unsigned thread) {
    running.thread.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread]->place, 1);
}

void make_fiber(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    fibers[thread] = new Fiber;
    context.uc_stack = {fibers[thread]->stack, 0, sizeof fibers[thread]->stack};
    makecontext(
        &context,
        [] {
            for (;; kernel()) yield(DONE);
        },
        0);
    running.thread.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

void run_warp(unsigned first) {
    Fiber** lanes = fibers + first;
    for (;;) {
        for (int lane = WARP - 1; lane >= 0; --lane)
            if (lanes[lane]->state == READY) resume(first + lane);
        const int shuffling = std::count_if(lanes, lanes + WARP, [](Fiber* lane) { return lane->state == AT_SHUFFLE; });
        if (!shuffling) return;
        REQUIRE(shuffling == WARP);
        for (int lane = 0; lane < WARP; ++lane)
            lanes[lane]->received = lanes[lanes[lane]->partner]->offered, lanes[lane]->state = READY;
    }
}

void run_block(unsigned threads) {
    for (unsigned thread = 0; thread < threads; ++thread) {
        if (!fibers[thread]) make_fiber(thread);
        fibers[thread]->state = READY;
    }
    for (bool rises = running.block.x % 2;; rises = !rises) {
        for (unsigned done = 0; done < threads; done += WARP) run_warp(rises ? done : threads - WARP - done);
        for (unsigned thread = 0; thread < threads; ++thread)
            REQUIRE(fibers[thread]->state == fibers[0]->state &&
                    (fibers[0]->state == DONE || fibers[thread]->line == fibers[0]->line));
        if (fibers[0]->state == DONE) return;
        for (unsigned thread = 0; thread < threads; ++thread) fibers[thread]->state = READY;
    }
}

struct Program {
    std::string source, log;
};

template <class... Arguments>
int really(const char* name, Arguments... arguments) {
    static void* library = dlopen(getenv("SIMULATED_GPU_NVRTC"), RTLD_NOW);
    REQUIRE(library);
    return ((int (*)(Arguments...))dlsym(library, name))(arguments...);
}

}  // namespace

Thread running = {
    .barrier = [](int line) { fibers[running.thread.x]->line = line, yield(AT_BARRIER); },
    .shuffle = [](unsigned long value, int apart) -> unsigned long {
        Fiber* own = fibers[running.thread.x];
        REQUIRE(apart < WARP);
        own->offered = value, own->partner = running.thread.x % WARP ^ apart;
        return yield(AT_SHUFFLE), own->received;
    },
};

API nvrtcVersion(int* major, int* minor) { return *major = *minor = 0, 0; }

API nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
    return *program = new Program{source}, 0;
}

API nvrtcCompileProgram(Program* program, int count, const char** options) {
    if (!getenv("SIMULATED_GPU_NVRTC")) return 0;
    void* real;
    size_t size;
    REQUIRE(really("nvrtcCreateProgram", &real, program->source.c_str(), "kernel.cu", 0, nullptr, nullptr) == 0);
    const int status = really("nvrtcCompileProgram", real, count, options);
    really("nvrtcGetProgramLogSize", real, &size), program->log.resize(size);
    really("nvrtcGetProgramLog", real, program->log.data()), really("nvrtcDestroyProgram", &real);
    return status;
}

API nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->source.size() + 1, 0; }
API nvrtcGetCUBIN(Program* program, char* image) { return strcpy(image, program->source.c_str()), 0; }
API nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, 0; }
API nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), 0; }
API nvrtcDestroyProgram(Program** program) { return delete *program, 0; }

API cuModuleLoadData(Module** module, const char* image) {
    const char* rest = strstr(image, END_OF_PRELUDE);
    REQUIRE(rest);
    return *module = new Module{std::string(image, rest), rest, "", current_card()}, 0;
}

API cuModuleGetFunction(Module** function, Module* module, const char* name) {
    std::lock_guard held(device_lock);
    return module->name = name, uncompiled.insert(*function = module), 0;
}

API cuModuleUnload(Module* module) {
    std::lock_guard held(device_lock);
    return current_card(), uncompiled.erase(module), delete module, 0;
}

API cuLaunchKernel(Module* module, unsigned blocks, unsigned rows, unsigned layers, unsigned threads, unsigned y,
                   unsigned z, unsigned shared, Stream* stream, uint64_t** arguments, void** extra) {
    REQUIRE(blocks > 0 && rows * layers * y * z == 1 && threads % WARP == 0 && threads <= MAX_THREADS);
    REQUIRE(!shared && !extra && module->card == current_card());
    const std::string& source = module->source;
    const size_t start = source.find("__global__");
    std::vector<uint64_t> values(std::count(&source[start], &source[source.find('{', start)], '*'));
    REQUIRE(values.size() * sizeof values[0] <= MAX_ARGUMENT_BYTES);
    for (size_t index = 0; index < values.size(); ++index) values[index] = *arguments[index];
    const bool meets = source.find("ACROSS_THREADS") != source.npos || source.find("__syncthreads") != source.npos;
    enqueue(stream, "kernel", blocks, [=] {
        std::lock_guard held(device_lock);
        if (!module->run) compile_all();
        kernel = [&] { module->run(values.data()); };
        for (running.block.x = blocks; running.block.x--;) {
            if (meets)
                run_block(threads);
            else
                for (running.thread.x = threads; running.thread.x--;) module->run(values.data());
        }
    });
    return 0;
}
