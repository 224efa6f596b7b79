// cuBLASLt and cuDNN, straight from their definitions. Like them, they round factors unless they are told not to.

#include <array>

#include "simulator.h"

namespace {

enum Number { F32, F64, F16, BF16 };
constexpr size_t SIZES[] = {4, 8, 2, 2};
constexpr int ALL_BITS = 24, TF32_BITS = 11, BF16_BITS = 8;

float rounded(float x, int bits) {
    uint32_t word, dropped = ALL_BITS - bits;
    if (!dropped || x != x) return x;
    memcpy(&word, &x, 4);
    word = (word + (1 << (dropped - 1)) - 1 + (word >> dropped & 1)) >> dropped << dropped;
    return memcpy(&x, &word, 4), x;
}

double load(Number type, const void* array, size_t at, int bits) {
    if (type == F64) return ((const double*)array)[at];
    if (type == F16) return ((const _Float16*)array)[at];
    if (type == F32) return rounded(((const float*)array)[at], bits);
    float value = 0;
    return memcpy((char*)&value + 2, (const uint16_t*)array + at, 2), value;
}

void store(Number type, void* array, size_t at, double value) {
    const float brief = rounded(value, BF16_BITS);
    if (type == F64) ((double*)array)[at] = value;
    if (type == F16) ((_Float16*)array)[at] = value;
    if (type == F32) ((float*)array)[at] = value;
    if (type == BF16) memcpy((uint16_t*)array + at, (const char*)&brief + 2, 2);
}

void require_plain_scaling(Number type, const void* alpha, const void* beta) {
    REQUIRE(load(type == F64 ? F64 : F32, alpha, 0, ALL_BITS) == 1 &&
            load(type == F64 ? F64 : F32, beta, 0, ALL_BITS) == 0);
}

// Both libraries ask for some, and use it.
constexpr size_t WORKSPACE = 1000;

void use_workspace(void* start, size_t bytes) {
    REQUIRE(bytes >= WORKSPACE && (uintptr_t)start % 256 == 0);
    require_on_card(start, bytes), memset(start, 0xff, bytes);
}

template <class T>
int read_attribute(T& to, const void* value, size_t size) {
    return REQUIRE(size == sizeof to), memcpy(&to, value, size), 0;
}

struct Operation {
    int arithmetic;
    int32_t is_transposed[2];
};

struct Matrices {
    Number type;
    uint64_t rows, columns;
    int64_t leading, stride = 0;
    int32_t batch = 1;
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t schemes, alignments[4] = {256, 256, 256, 256};
};

struct Heuristic {
    uint32_t alignments[16];
    size_t workspace;
    int state;
};

// Sizes and strides, with a first spatial axis of size 1 if there are only two.
struct Array {
    Number type;
    int rank;
    std::array<long, 5> sizes = {1, 1, 1, 1, 1}, strides = {};

    size_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4]; }
};

int axis_of(int axis, int rank) { return axis < 2 ? axis : axis + 5 - rank; }

struct Window {
    std::array<long, 3> padding = {}, strides = {1, 1, 1}, dilations = {1, 1, 1};
    int groups = 1, math = 0;
};

struct Candidate {
    int algorithm, status;
    float time;
    size_t memory;
    int is_deterministic, math, reserved[3];
};

constexpr int NOT_SUPPORTED = 3000, FMA_MATH = 3, ONLY_ALGORITHM = 1;
enum Pass { FORWARD, INPUT_GRADIENT, FILTER_GRADIENT };

int rank_algorithms(const Window* window, int room, int* count, Candidate* ranked) {
    REQUIRE(room >= 3);
    // Three groups stand for whatever cuDNN has no algorithm for.
    const int status = window->groups == 3 ? NOT_SUPPORTED : 0;
    ranked[0] = {0, status, 0, 0, false}, ranked[1] = {2, NOT_SUPPORTED, 0, 0, true};
    return ranked[2] = {ONLY_ALGORITHM, status, 0, WORKSPACE, true}, *count = 3, 0;
}

int convolve(Pass pass, Stream* stream, const void* alpha, const void* beta, std::array<Array, 3> arrays,
             std::array<void*, 3> data, Window window, int algorithm, void* workspace, size_t bytes) {
    const auto& [x, w, y] = arrays;
    require_plain_scaling(x.type, alpha, beta);
    REQUIRE(algorithm == ONLY_ALGORITHM && x.sizes[0] == y.sizes[0] && y.sizes[1] == w.sizes[0]);
    REQUIRE(x.sizes[1] == w.sizes[1] * window.groups && x.strides[1] == 1 && y.strides[1] == 1);
    for (int at = 0; at < 3; ++at) {
        const long room = x.sizes[at + 2] + 2 * window.padding[at] - (w.sizes[at + 2] - 1) * window.dilations[at] - 1;
        REQUIRE(room >= 0 && y.sizes[at + 2] == 1 + room / window.strides[at]);
        REQUIRE(arrays[at].type == x.type && arrays[at].rank == x.rank && (uintptr_t)data[at] % 16 == 0);
        require_on_card(data[at], arrays[at].count() * SIZES[x.type]);
    }
    enqueue(stream, "cudnn", pass, [=] {
        use_workspace(workspace, bytes);
        const auto& [x, w, y] = arrays;
        const int result = pass == FORWARD ? 2 : pass == INPUT_GRADIENT ? 0 : 1;
        std::vector<double> values[3];
        for (int at = 0; at < 3; ++at)
            for (size_t index = 0; index < arrays[at].count(); ++index)
                values[at].push_back(
                    at == result ? 0 : load(x.type, data[at], index, window.math == FMA_MATH ? ALL_BITS : TF32_BITS));
        const long taps = w.sizes[2] * w.sizes[3] * w.sizes[4], depth = w.sizes[1], width = w.sizes[0] / window.groups;
        for (long pair = 0; pair < (long)y.count() / y.sizes[1] * taps; ++pair) {
            long pixel = pair / taps, tap = pair % taps, in = 0, weight = 0, out = 0;
            bool is_inside = true;
            for (int axis = 4; axis >= 2; pixel /= y.sizes[axis], tap /= w.sizes[axis], --axis) {
                const long place = pixel % y.sizes[axis], reach = tap % w.sizes[axis];
                const long source =
                    place * window.strides[axis - 2] + reach * window.dilations[axis - 2] - window.padding[axis - 2];
                is_inside &= source >= 0 && source < x.sizes[axis];
                in += source * x.strides[axis], weight += reach * w.strides[axis], out += place * y.strides[axis];
            }
            for (long feature = 0; is_inside && feature < w.sizes[0]; ++feature) {
                double* inputs = &values[0][in + pixel * x.strides[0] + feature / width * depth];
                double* weights = &values[1][weight + feature * w.strides[0]];
                double& output = values[2][out + pixel * y.strides[0] + feature];
                if (pass == FORWARD)
                    for (long at = 0; at < depth; ++at) output += inputs[at] * weights[at];
                if (pass == INPUT_GRADIENT)
                    for (long at = 0; at < depth; ++at) inputs[at] += output * weights[at];
                if (pass == FILTER_GRADIENT)
                    for (long at = 0; at < depth; ++at) weights[at] += output * inputs[at];
            }
        }
        for (size_t index = 0; index < values[result].size(); ++index)
            store(x.type, data[result], index, values[result][index]);
    });
    return 0;
}

}  // namespace

API cublasLtCreate(void** handle) { return current_card(), *handle = handle, 0; }
API cublasLtDestroy(void*) { return 0; }

API cublasLtMatmulDescCreate(Operation** operation, int arithmetic, int scale) {
    REQUIRE(scale == (arithmetic == 70));
    return *operation = new Operation{arithmetic}, 0;
}

API cublasLtMatmulDescSetAttribute(Operation* operation, int name, const void* value, size_t size) {
    REQUIRE(name == 3 || name == 4);
    return read_attribute(operation->is_transposed[name - 3], value, size);
}

API cublasLtMatrixLayoutCreate(Matrices** layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    REQUIRE((type <= 2 || type == 14) && leading >= (int64_t)rows);
    return *layout = new Matrices{type == 14 ? BF16 : (Number)type, rows, columns, leading}, 0;
}

API cublasLtMatrixLayoutSetAttribute(Matrices* layout, int name, const void* value, size_t size) {
    REQUIRE(name == 5 || name == 6);
    return name == 5 ? read_attribute(layout->batch, value, size) : read_attribute(layout->stride, value, size);
}

API cublasLtMatmulPreferenceCreate(Preference** preference) { return *preference = new Preference, 0; }

API cublasLtMatmulPreferenceSetAttribute(Preference* preference, int name, const void* value, size_t size) {
    if (name == 1) return read_attribute(preference->workspace, value, size);
    REQUIRE(name == 3 || (name >= 5 && name <= 8));
    return read_attribute(name == 3 ? preference->schemes : preference->alignments[name - 5], value, size);
}

API cublasLtMatmulDescDestroy(Operation* operation) { return delete operation, 0; }
API cublasLtMatrixLayoutDestroy(Matrices* layout) { return delete layout, 0; }
API cublasLtMatmulPreferenceDestroy(Preference* preference) { return delete preference, 0; }

API cublasLtMatmulAlgoGetHeuristic(void*, Operation*, Matrices*, Matrices*, Matrices*, Matrices* d,
                                   Preference* preference, int, Heuristic* best, int* count) {
    // A batch of 11 stands for whatever cuBLASLt has no algorithm for.
    if (d->batch == 11) return 15;
    REQUIRE(preference->workspace >= WORKSPACE);
    memcpy(best->alignments, preference->alignments, sizeof preference->alignments);
    return best->workspace = WORKSPACE, best->state = 0, *count = 1, 0;
}

API cublasLtMatmul(void*, Operation* described, const void* alpha, void* first, Matrices* of_first, void* second,
                   Matrices* of_second, const void* beta, void*, Matrices*, void* result, Matrices* of_result,
                   const uint32_t* alignments, void* workspace, size_t bytes, Stream* stream) {
    const Operation operation = *described;
    const Matrices a = *of_first, b = *of_second, d = *of_result;
    const auto [turns_a, turns_b] = operation.is_transposed;
    const size_t depth = turns_a ? a.rows : a.columns;
    require_plain_scaling(d.type, alpha, beta);
    REQUIRE(d.rows == (turns_a ? a.columns : a.rows) && d.columns == (turns_b ? b.rows : b.columns));
    REQUIRE(depth == (turns_b ? b.columns : b.rows) && (operation.arithmetic == 70) == (d.type == F64));
    for (auto [start, own, alignment] :
         {std::tuple(first, a, alignments[0]), {second, b, alignments[1]}, {result, d, alignments[3]}}) {
        REQUIRE(own.type == d.type && own.batch == d.batch &&
                ((uintptr_t)start | own.stride * SIZES[d.type]) % alignment == 0);
        require_on_card(start,
                        ((own.batch - 1) * own.stride + (own.columns - 1) * own.leading + own.rows) * SIZES[d.type]);
    }
    const int bits = operation.arithmetic == 77 ? TF32_BITS : operation.arithmetic == 75 ? BF16_BITS : ALL_BITS;
    enqueue(stream, "cublaslt", d.rows * d.columns, [=, turns_a = turns_a, turns_b = turns_b] {
        use_workspace(workspace, bytes);
        // Each row of the first factor, or each column of the second, in one piece.
        auto lines = [&](const void* start, Matrices own, size_t item, size_t count, bool are_columns) {
            std::vector<double> values;
            for (size_t line = 0; line < count; ++line)
                for (size_t at = 0; at < depth; ++at)
                    values.push_back(load(
                        own.type, start,
                        item * own.stride + (are_columns ? line * own.leading + at : at * own.leading + line), bits));
            return values;
        };
        for (int item = 0; item < d.batch; ++item) {
            const auto rows = lines(first, a, item, d.rows, turns_a),
                       columns = lines(second, b, item, d.columns, !turns_b);
            for (size_t column = 0; column < d.columns; ++column)
                for (size_t row = 0; row < d.rows; ++row) {
                    double sum = 0;
                    for (size_t at = 0; at < depth; ++at) sum += rows[row * depth + at] * columns[column * depth + at];
                    store(d.type, result, item * d.stride + column * d.leading + row, sum);
                }
        }
    });
    return 0;
}

extern "C" size_t cudnnGetVersion() { return 92100; }
API cudnnCreate(Stream*** handle) { return current_card(), *handle = new Stream*(), 0; }
API cudnnSetStream(Stream** handle, Stream* stream) { return *handle = stream, 0; }
API cudnnDestroy(Stream** handle) { return delete handle, 0; }
API cudnnCreateTensorDescriptor(Array** array) { return *array = new Array, 0; }
API cudnnCreateFilterDescriptor(Array** array) { return *array = new Array, 0; }
API cudnnCreateConvolutionDescriptor(Window** window) { return *window = new Window, 0; }
API cudnnDestroyTensorDescriptor(Array* array) { return delete array, 0; }
API cudnnDestroyFilterDescriptor(Array* array) { return delete array, 0; }
API cudnnDestroyConvolutionDescriptor(Window* window) { return delete window, 0; }
API cudnnSetConvolutionGroupCount(Window* window, int groups) { return window->groups = groups, 0; }
API cudnnSetConvolutionMathType(Window* window, int math) { return window->math = math, 0; }

API cudnnSetTensorNdDescriptor(Array* array, int type, int rank, const int* sizes, const int* strides) {
    REQUIRE((type <= 2 || type == 9) && (rank == 4 || rank == 5));
    *array = {type == 9 ? BF16 : (Number)type, rank};
    for (int axis = 0; axis < rank; ++axis) {
        REQUIRE(sizes[axis] > 0 && strides[axis] > 0);
        array->sizes[axis_of(axis, rank)] = sizes[axis], array->strides[axis_of(axis, rank)] = strides[axis];
    }
    return 0;
}

API cudnnSetFilterNdDescriptor(Array* array, int type, int order, int rank, const int* sizes) {
    REQUIRE(order == 1 && rank <= 5);
    int strides[5] = {0, 1}, stride = sizes[1];
    for (int axis = rank - 1; axis >= 2; stride *= sizes[axis--]) strides[axis] = stride;
    return strides[0] = stride, cudnnSetTensorNdDescriptor(array, type, rank, sizes, strides);
}

API cudnnSetConvolutionNdDescriptor(Window* window, int rank, const int* padding, const int* strides,
                                    const int* dilations, int is_correlation, int sums) {
    REQUIRE(is_correlation == 1 && sums <= 1);
    for (int axis = 0, at = 3 - rank; axis < rank; ++axis, ++at)
        window->padding[at] = padding[axis], window->strides[at] = strides[axis],
        window->dilations[at] = dilations[axis];
    return 0;
}

#define QUERIES(Name) \
    API cudnnGetConvolution##Name##Algorithm_v7(void*, Array*, Array*, Window* window, Array*, int room, int* count, \
                                                Candidate* ranked) { \
        return rank_algorithms(window, room, count, ranked); \
    } \
    API cudnnGetConvolution##Name##WorkspaceSize(void*, Array*, Array*, Window*, Array*, int, size_t* bytes) { \
        return *bytes = WORKSPACE, 0; \
    }
QUERIES(Forward)
QUERIES(BackwardData)
QUERIES(BackwardFilter)

API cudnnConvolutionForward(Stream** handle, const void* alpha, Array* of_x, void* x, Array* of_w, void* w,
                            Window* window, int algorithm, void* workspace, size_t bytes, const void* beta,
                            Array* of_y, void* y) {
    return convolve(FORWARD, *handle, alpha, beta, {*of_x, *of_w, *of_y}, {x, w, y}, *window, algorithm, workspace,
                    bytes);
}

API cudnnConvolutionBackwardData(Stream** handle, const void* alpha, Array* of_w, void* w, Array* of_y, void* y,
                                 Window* window, int algorithm, void* workspace, size_t bytes, const void* beta,
                                 Array* of_x, void* x) {
    return convolve(INPUT_GRADIENT, *handle, alpha, beta, {*of_x, *of_w, *of_y}, {x, w, y}, *window, algorithm,
                    workspace, bytes);
}

API cudnnConvolutionBackwardFilter(Stream** handle, const void* alpha, Array* of_x, void* x, Array* of_y, void* y,
                                   Window* window, int algorithm, void* workspace, size_t bytes, const void* beta,
                                   Array* of_w, void* w) {
    return convolve(FILTER_GRADIENT, *handle, alpha, beta, {*of_x, *of_w, *of_y}, {x, w, y}, *window, algorithm,
                    workspace, bytes);
}
