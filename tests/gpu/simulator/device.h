// What CUDA gives to a kernel, for g++. It includes nothing, so that it compiles quickly.
#pragma once

struct Thread {
    struct { unsigned x; } thread, block;
    void (*barrier)(int line);
    unsigned long (*shuffle)(unsigned long value, int apart);
};

#ifndef ON_DEVICE
extern Thread running;
#else
Thread* current;

#define threadIdx current->thread
#define blockIdx current->block
#define __syncthreads() current->barrier(__COUNTER__)
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

template <class T> static T __shfl_xor_sync(unsigned, T value, int apart) {
    union { unsigned long word; T value; } both = {0};
    both.value = value;
    both.word = current->shuffle(both.word, apart);
    return both.value;
}

#define ONE(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define TWO(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
ONE(fabs) ONE(floor) ONE(ceil) ONE(rint) ONE(sqrt) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(erf) ONE(erfc) ONE(sin)
ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
TWO(fmod) TWO(pow) TWO(atan2)
#define fma __builtin_fma
#define fmaf __builtin_fmaf
static double rsqrt(double x) { return 1 / sqrt(x); }
static float rsqrtf(float x) { return 1 / sqrt(x); }

// Braces evaluate their elements in order.
template <class... Pointers> static void call(void (*kernel)(Pointers...), const unsigned long* values) {
    struct Call {
        Call(void (*kernel)(Pointers...), Pointers... pointers) { kernel(pointers...); }
    } made{kernel, (Pointers)*values++...};
}
#endif
