// What every generated kernel starts with. It includes no header, so NVRTC needs no toolkit.
// Each function follows the definition in `ringstep_ir::eval`.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
struct alignas(16) u128 { u64 low, high; };

#define INLINE static __device__ __forceinline__
#define THREADS 256

// Neighbouring elements that one instruction loads or stores.
template <class T> struct alignas(4 * sizeof(T)) Four { T at[4]; };

template <class To, class From> INLINE To bits(From x) {
    union { From from; To to; } both;
    both.from = x;
    return both.to;
}

INLINE float from_bf16(u16 x) { return bits<float>((u32)x << 16); }
INLINE u16 to_bf16(float x) {
    const u32 word = bits<u32>(x);
    return x != x ? word >> 16 | 0x40 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}
INLINE float from_f16(u16 x) {
    const u32 sign = (u32)(x & 0x8000) << 16, rest = x & 0x7fff;
    const u32 tiny = bits<u32>((float)rest * 0x1p-24f);
    return bits<float>(sign | (rest < 0x400 ? tiny : (rest << 13) + (rest < 0x7c00 ? 0x38000000 : 0x70000000)));
}
INLINE u16 to_f16(float x) {
    const u32 sign = bits<u32>(x) >> 16 & 0x8000, rest = bits<u32>(x) & 0x7fffffff;
    if (rest >= 0x47800000) return sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00);
    if (rest < 0x38800000) return sign | (u32)rintf(bits<float>(rest) * 0x1p24f);
    return sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
}

template <class F> INLINE i64 to_i64(F x) {
    return x != x ? 0 : x >= (F)0x1p63 ? ~0ull >> 1 : x <= (F)-0x1p63 ? 1ull << 63 : (i64)x;
}
INLINE u64 to_u64(double x) {
    if (!(fabs(x) < 0x1p127)) return x > 0 ? ~0ull : 0;
    const u64 size = (u64)fmod(fabs(x), 0x1p64);
    return x < 0 ? 0 - size : size;
}

// Integers, which wrap. The overloads below take floats.
template <class T> INLINE T Add(T x, T y) { return (u64)x + (u64)y; }
template <class T> INLINE T Sub(T x, T y) { return (u64)x - (u64)y; }
template <class T> INLINE T Mul(T x, T y) { return (u64)x * (u64)y; }
template <class T> INLINE T MulAdd(T x, T y, T sum) { return Add(Mul(x, y), sum); }
template <class T> INLINE T Neg(T x) { return 0 - (u64)x; }
template <class T> INLINE bool is_negative(T x) { return !(x > 0) && x != 0; }
template <class T> INLINE T Div(T x, T y) { return y == 0 ? 0 : is_negative(y) && y == (T)-1 ? Neg(x) : x / y; }
template <class T> INLINE T Rem(T x, T y) { return y == 0 || (is_negative(y) && y == (T)-1) ? 0 : x % y; }
template <class T> INLINE T FloorRem(T x, T y) {
    T rest = Rem(x, y);
    return rest != 0 && is_negative(rest) != is_negative(y) ? Add(rest, y) : rest;
}
template <class T> INLINE T Pow(T x, T y) {
    T power = 1;
    for (; y > 0; y >>= 1, x = Mul(x, x)) power = y & 1 ? Mul(power, x) : power;
    return power;
}
template <class T> INLINE T Abs(T x) { return is_negative(x) ? Neg(x) : x; }
template <class T> INLINE T Floor(T x) { return x; }
template <class T> INLINE T Ceil(T x) { return x; }
template <class T> INLINE T Round(T x) { return x; }
template <class T> INLINE T Not(T x) { return ~x; }
INLINE bool Not(bool x) { return !x; }
template <class T> INLINE T And(T x, T y) { return x & y; }
template <class T> INLINE T Or(T x, T y) { return x | y; }
template <class T> INLINE T Xor(T x, T y) { return x ^ y; }

// Integers and floats alike. A NaN spreads.
template <class T> INLINE T Max(T x, T y) { return x != x || x > y ? x : y; }
template <class T> INLINE T Min(T x, T y) { return x != x || x < y ? x : y; }
template <class T> INLINE T Relu(T x) { return Max(x, (T)0); }
template <class T> INLINE T Sign(T x) { return x != x ? x : x > 0 ? (T)1 : x == 0 ? (T)0 : (T)-1; }

template <class T> INLINE int shift_of(T count) { return Min(Relu(count), (T)(8 * sizeof(T) - 1)); }
template <class T> INLINE T ShiftLeft(T x, T y) { return (u64)x << shift_of(y); }
template <class T> INLINE T ShiftRight(T x, T y) { return x >> shift_of(y); }

#define UNARY(T, Name, function) INLINE T Name(T x) { return function(x); }
#define BINARY(T, Name, value) INLINE T Name(T x, T y) { return value; }
#define FLOATS(T, f) \
    BINARY(T, Add, x + y) BINARY(T, Sub, x - y) BINARY(T, Mul, x * y) BINARY(T, Div, x / y) \
    BINARY(T, Rem, fmod##f(x, y)) BINARY(T, Pow, pow##f(x, y)) BINARY(T, Atan2, atan2##f(x, y)) \
    UNARY(T, Neg, -) UNARY(T, Abs, fabs##f) UNARY(T, Floor, floor##f) UNARY(T, Ceil, ceil##f) \
    UNARY(T, Round, rint##f) UNARY(T, Sqrt, sqrt##f) UNARY(T, Rsqrt, rsqrt##f) UNARY(T, Exp, exp##f) \
    UNARY(T, Expm1, expm1##f) UNARY(T, Log, log##f) UNARY(T, Log1p, log1p##f) UNARY(T, Erf, erf##f) \
    UNARY(T, Erfc, erfc##f) UNARY(T, Sin, sin##f) UNARY(T, Cos, cos##f) UNARY(T, Tan, tan##f) \
    UNARY(T, Asin, asin##f) UNARY(T, Acos, acos##f) UNARY(T, Atan, atan##f) UNARY(T, Sinh, sinh##f) \
    UNARY(T, Cosh, cosh##f) UNARY(T, Tanh, tanh##f) UNARY(T, Asinh, asinh##f) UNARY(T, Acosh, acosh##f) \
    UNARY(T, Atanh, atanh##f) \
    INLINE T Sigmoid(T x) { return 1 / (1 + exp##f(-x)); } \
    INLINE T MulAdd(T x, T y, T sum) { return fma##f(x, y, sum); }
FLOATS(float, f)
FLOATS(double, )

// A number that grows with an element. Both zeros have the same.
template <class T> INLINE u64 rising(T x) { return (u64)x ^ (u64)is_negative((T)-1) << 63; }
INLINE u64 rising_bits(u64 word) { return word >> 63 ? ~word : word | 1ull << 63; }
INLINE u64 rising(float x) { return rising_bits(x == 0 ? 0 : (u64)bits<u32>(x) << 32); }
INLINE u64 rising(double x) { return rising_bits(x == 0 ? 0 : bits<u64>(x)); }
// Sort keys, with NaNs last.
template <class T> INLINE u64 MinFirst(T x) { return x != x ? ~0ull : rising(x); }
template <class T> INLINE u64 MaxFirst(T x) { return x != x ? ~0ull : ~rising(x); }

// One word of the Philox 4x32-10 stream.
INLINE u32 philox(const u32* key, const u32* counter, u64 block, u32 word) {
    const u64 low = ((u64)counter[1] << 32 | counter[0]) + block;
    const u64 high = ((u64)counter[3] << 32 | counter[2]) + (low < block);
    u32 a = low, b = low >> 32, c = high, d = high >> 32;
#pragma unroll
    for (u32 round = 0; round < 10; ++round) {
        const u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u;
        a = (u32)(second >> 32) ^ b ^ (key[0] + round * 0x9E3779B9u);
        c = (u32)(first >> 32) ^ d ^ (key[1] + round * 0xBB67AE85u);
        b = second;
        d = first;
    }
    return word == 0 ? a : word == 1 ? b : word == 2 ? c : d;
}

// A word of shared memory for each thread. All of a kernel's parts use the same, so it never runs out.
INLINE u64* shared_words() {
    __shared__ u64 words[THREADS];
    return words;
}

// Folds the values of `Count` threads that are `Step` apart, in a fixed order. The first of them gets the result.
// Both numbers are powers of two, and every thread of the block must come here.
template <int Step, int Count, class T, class Op> INLINE T across_threads(T value, Op op) {
#pragma unroll
    for (int apart = Step; apart < Step * Count && apart < 32; apart *= 2)
        value = op(value, (T)__shfl_xor_sync(0xffffffffu, +value, apart));
    if constexpr (Count > 1 && Step * Count > 32) {
        T* of_thread = (T*)shared_words();
        constexpr int apart = Step < 32 ? 32 : Step;
        of_thread[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x / Step % Count == 0)
            for (int other = apart; other < Step * Count; other += apart)
                value = op(value, of_thread[threadIdx.x + other]);
        __syncthreads();
    }
    return value;
}
#define ACROSS_THREADS(Step, Count, Op, value) \
    across_threads<Step, Count>(value, [](auto x, auto y) { return Op(x, y); })
