/* Distances between bags, fused: a tile of distances between instances is reduced while it is in registers.
 *
 * Each vector lane holds one reference bag, so every minimum and sum is lane-wise. The bags that share a vector
 * are a group, and slot s of a group is their s-th instances. A large bag is instead spread over all lanes of
 * its own group. compiled.py makes this layout, and hausdorff.py defines p and q.
 *
 * Dense distances are sums over differences, in a fixed order. So equal instances are at exactly 0, and the
 * value for two bags depends on those two alone.
 *
 * hatch_build.py compiles this file once for each instruction set ISA and each precision BITS, and once with
 * neither, for the one function that any processor must be able to run.
 */
#ifndef BITS

/* The instruction sets that this processor has, fastest first. */
const char *instruction_sets(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return "";
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? "avx512 avx2" : "avx2";
#else
    return "neon";
#endif
}

#else

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* ---- Vectors ---- */

#if BITS == 32
typedef float real;
typedef int32_t integer;
#define BY_PRECISION(single, double) single
#else
typedef double real;
typedef int64_t integer;
#define BY_PRECISION(single, double) double
#endif

/* A tile is ROWS instances by SLOTS slots: as many running sums as the registers hold. */
#if defined(__AVX512F__)
#include <immintrin.h>
enum { BYTES = 64, ROWS = 6, SLOTS = 3 };
#define INTRINSIC(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(__AVX2__)
#include <immintrin.h>
enum { BYTES = 32, ROWS = 6, SLOTS = 2 };
#define INTRINSIC(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#else
#include <arm_neon.h>
enum { BYTES = 16, ROWS = 6, SLOTS = 3 };
#define INTRINSIC(name) BY_PRECISION(v##name##q_f32, v##name##q_f64)
#endif

enum { LANES = BYTES / sizeof(real) };
typedef real vector __attribute__((vector_size(BYTES)));
typedef integer mask __attribute__((vector_size(BYTES)));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)
#define JOIN(name, isa, bits) name##_##isa##_##bits
#define EXPAND(name, isa, bits) JOIN(name, isa, bits)
#define EXPORTED(name) EXPAND(name, ISA, BITS)

INLINE vector splat(real x) { return x - (vector){0}; }
INLINE vector minimum(vector a, vector b) { return INTRINSIC(min)(a, b); }
INLINE vector maximum(vector a, vector b) { return INTRINSIC(max)(a, b); }
INLINE vector root(vector a) { return INTRINSIC(sqrt)(a); }
INLINE vector zero_unless(mask keep, vector a) { return (vector)(keep & (mask)a); }
INLINE vector magnitude(vector a) { return zero_unless(~(mask)splat(-0.0), a); }

INLINE real smallest_lane(vector a) {
    real smallest = INFINITY;
    _Pragma("omp simd reduction(min : smallest)") for (int lane = 0; lane < LANES; lane++)
        smallest = a[lane] < smallest ? a[lane] : smallest;
    return smallest;
}

/* e^x for x <= 0, as 2^n e^r with n whole and |r| <= ln(2) / 2, where a short Taylor series is enough. */
INLINE vector exponential(vector x) {
    enum { MANTISSA = BY_PRECISION(23, 52), BIAS = BY_PRECISION(127, 1023), TERMS = BY_PRECISION(7, 12) };
    const real lowest = BY_PRECISION(-60, -600), ln2 = 0.6931471805599453;
    const real rounder = (real)((integer)3 << (MANTISSA - 1)); /* adding it leaves n in the last bits */
    vector clipped = maximum(x, splat(lowest)), shifted = clipped * (1 / ln2) + rounder;
    vector r = clipped - (shifted - rounder) * ln2, series = splat(1);
    real factor = 1;
    UNROLLED for (int k = TERMS; k > 0; k--) series = series * r + (factor *= k);
    mask power = ((mask)shifted - (mask)splat(rounder) + BIAS) << MANTISSA;
    return zero_unless(x > lowest, series * (1 / factor) * (vector)power);
}

/* ---- What Python passes: see compiled.py for the same structures ---- */

enum { AVERAGE, MAX, MIN, GAUSSIAN, MANHATTAN };

typedef struct {
    int64_t count, width, is_float64;
    const int64_t *offsets;          /* bag i is instances offsets[i] to offsets[i + 1] */
    const void *values;              /* instances x width; if sparse, the non-zeros */
    const int64_t *starts, *indices; /* if sparse: each instance's first non-zero, and the non-zeros' features */
} Bags;

typedef struct {
    int64_t count, groups, first_spread; /* bags, groups, and the first group that is one spread bag */
    const int64_t *first_slots;          /* group g is slots first_slots[g] to first_slots[g + 1] */
    const int64_t *columns;              /* groups x LANES: each bag's column of the result, or -1 */
    const double *sizes;                 /* groups x LANES: each bag's instances */
    const vector *filled;                /* groups: how many slots of each lane are not padding */
    double *errors;                      /* groups x LANES: see `convert` */
    vector *points;                      /* slots x width; if sparse, slots: the squared norms */
} Layout;

typedef struct {
    int64_t measure, only_missing; /* with only_missing, only the NaN in `out` are computed */
    double gamma;
    double *out;     /* bags x reference bags */
    int64_t missing; /* set if float32 was too coarse for some pairs, which are left as NaN */
} Task;

int EXPORTED(lanes)(void) { return LANES; }

/* ---- From the nearest instances to the distance between two bags ---- */

/* What one bag has gathered against one group. Sums are in float64, so large bags lose no digits. */
typedef struct {
    double sum[LANES];
    vector extreme;
} Total;

INLINE Total empty_total(int measure) { return (Total){.extreme = splat(measure == MAX ? 0 : INFINITY)}; }

/* Adds one squared p or q (for GAUSSIAN, any squared distance). Padding repeats an instance: sums skip it. */
INLINE void pool(int measure, Total *total, vector squared, mask counts, real gamma) {
    if (measure == AVERAGE || measure == GAUSSIAN) {
        vector term = zero_unless(counts, measure == AVERAGE ? root(squared) : exponential(squared * -gamma));
        EACH_LANE total->sum[lane] += term[lane];
    } else {
        total->extreme = measure == MAX ? maximum(total->extreme, squared) : minimum(total->extreme, squared);
    }
}

/* Adds p, given an instance's squared distance to the nearest instance in each lane. */
INLINE void pool_p(int measure, Total *total, vector nearest, int spread) {
    if (spread) pool(measure, total, splat(smallest_lane(nearest)), (mask){-1}, 0);
    else pool(measure, total, nearest, ~(mask){0}, 0);
}

/* Writes a bag's values for one group. Rounding to float32 moved its instances by at most `error`. */
INLINE void finish(int measure, Task *task, const Bags *bags, int64_t bag, double error, const Layout *layout,
                   int64_t group, const Total *total) {
    const int64_t *columns = layout->columns + group * LANES;
    const double *sizes = layout->sizes + group * LANES, *errors = layout->errors + group * LANES;
    double size = bags->offsets[bag + 1] - bags->offsets[bag], *out = task->out + bag * layout->count;
    int is_sum = measure == AVERAGE || measure == GAUSSIAN;
    vector extreme = measure == MANHATTAN ? total->extreme : root(total->extreme);
    double values[LANES];
    EACH_LANE values[lane] = is_sum ? total->sum[lane] : extreme[lane];
    if (group >= layout->first_spread)
        for (int lane = 1; lane < LANES; lane++)
            if (is_sum) values[0] += values[lane];
            else if (measure == MAX ? values[lane] > values[0] : values[lane] < values[0]) values[0] = values[lane];
    if (is_sum) EACH_LANE values[lane] /= measure == AVERAGE ? size + sizes[lane] : size * sizes[lane];

    if (BITS == 32) {
        /* Moving instances by e moves a Hausdorff distance by at most e, an L1 distance by e sqrt(width), and
         * the Gaussian kernel by e sqrt(gamma). Half of the promised 1e-6 is left for the arithmetic. */
        double gain = 2e6 * sqrt(measure == GAUSSIAN ? task->gamma : measure == MANHATTAN ? bags->width : 1);
        int64_t missing = 0;
        _Pragma("omp simd reduction(| : missing)") for (int lane = 0; lane < LANES; lane++) {
            double scale = measure == GAUSSIAN ? 1 : values[lane];
            int64_t trusted = ((error + errors[lane]) * gain <= scale) & (scale < INFINITY);
            values[lane] = trusted ? values[lane] : NAN;
            missing |= !trusted & (columns[lane] >= 0);
        }
        task->missing |= missing;
    }
    for (int lane = 0; lane < LANES && columns[lane] >= 0; lane++)
        if (!task->only_missing || isnan(out[columns[lane]])) out[columns[lane]] = values[lane];
}

/* Calls `function` with the measure as a constant, so that each measure gets code without branches. */
#define WITH_MEASURE(measure, function, ...) \
    switch (measure) { \
    case AVERAGE: function(AVERAGE, __VA_ARGS__); break; \
    case MAX: function(MAX, __VA_ARGS__); break; \
    case MIN: function(MIN, __VA_ARGS__); break; \
    case GAUSSIAN: function(GAUSSIAN, __VA_ARGS__); break; \
    default: function(MANHATTAN, __VA_ARGS__); \
    }

static void *allocate(int64_t count, size_t size) { return aligned_alloc(64, (count * size / 64 + 1) * 64); }

/* ---- Dense bags ---- */

/* A chunk is as many instances as stay in cache while the whole reference passes: whole bags, or a piece of
 * one. Features are summed in blocks, so that rounding does not grow with the width. */
enum { CHUNK_ROWS = 240, CHUNK_BYTES = 400000, FEATURE_BLOCK = 128 };

/* Copies an instance in this precision, and returns how far that moved it. A value whose square could
 * underflow counts as lost. */
static double convert(const Bags *bags, int64_t instance, real *restrict to) {
    const double *doubles = bags->values;
    const float *floats = bags->values;
    int64_t width = bags->width, first = instance * width;
    double squared = 0;
#define CONVERT(from) \
    _Pragma("omp simd reduction(+ : squared)") for (int64_t k = 0; k < width; k++) { \
        double value = from[first + k], rounded = to[k] = value; \
        double lost = fabs(value) < 1e-11 ? value : value - rounded; \
        squared += lost * lost; \
    }
    if (bags->is_float64) CONVERT(doubles) else CONVERT(floats)
    return sqrt(squared);
}

/* Fills the layout's points and errors. `instances` is slots x LANES: which instance goes where. */
int EXPORTED(pack)(const Bags *bags, const int64_t *instances, Layout *layout) {
    int64_t width = bags->width;
    real *rows = allocate(LANES * width, sizeof(real));
    if (!rows) return -1;
    for (int64_t group = 0; group < layout->groups; group++)
        for (int64_t slot = layout->first_slots[group]; slot < layout->first_slots[group + 1]; slot++) {
            for (int lane = 0; lane < LANES; lane++) {
                double *worst = layout->errors + group * LANES + (group < layout->first_spread ? lane : 0);
                double error = convert(bags, instances[slot * LANES + lane], rows + lane * width);
                if (error > *worst) *worst = error;
            }
            for (int64_t k = 0; k < width; k++)
                UNROLLED for (int lane = 0; lane < LANES; lane++)
                    layout->points[slot * width + k][lane] = rows[lane * width + k];
        }
    free(rows);
    return 0;
}

typedef struct {
    int64_t first, last;       /* its instances, among all */
    real *rows;                /* those, in this precision, and ROWS more that a last tile may read */
    double errors[CHUNK_ROWS]; /* for each of its bags */
    Total *totals;             /* for each of its bags; for a bag in pieces, for each group */
    vector *q;                 /* for each slot: carried from one piece of a bag to the next */
    vector p[CHUNK_ROWS];
} Chunk;

/* The tile over some features: squared distances, or L1 distances, from ROWS instances to `slots` slots. */
INLINE void partial_tile(int measure, int slots, const real *rows, const vector *points, int64_t width,
                         int64_t from, int64_t to, vector tile[ROWS][SLOTS]) {
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int s = 0; s < slots; s++) tile[r][s] = splat(0);
    for (int64_t k = from; k < to; k++)
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int s = 0; s < slots; s++) {
                vector difference = points[s * width + k] - rows[r * width + k];
                tile[r][s] += measure == MANHATTAN ? magnitude(difference) : difference * difference;
            }
}

INLINE void whole_tile(int measure, int slots, const real *rows, const vector *points, int64_t width,
                       vector tile[ROWS][SLOTS]) {
    int64_t last_block = (width - 1) / FEATURE_BLOCK * FEATURE_BLOCK;
    vector earlier[ROWS][SLOTS];
    for (int64_t k = 0; k < last_block; k += FEATURE_BLOCK) {
        partial_tile(measure, slots, rows, points, width, k, k + FEATURE_BLOCK, tile);
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int s = 0; s < slots; s++) earlier[r][s] = k ? earlier[r][s] + tile[r][s] : tile[r][s];
    }
    partial_tile(measure, slots, rows, points, width, last_block, width, tile);
    if (last_block)
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int s = 0; s < slots; s++) tile[r][s] += earlier[r][s];
}

/* Some consecutive bags of a chunk, against one group. */
typedef struct {
    int64_t group, first, last; /* first and last are instances, among all */
    const int64_t *offsets;     /* from its first bag on */
    Total *totals;              /* likewise */
} Run;

/* Passes a run's instances by `slots` slots: lowers each instance's p, and pools q wherever a bag ends. */
INLINE void sweep_slots(int measure, int slots, int64_t slot, Run run, Chunk *chunk, const Layout *layout,
                        int64_t width, real gamma) {
    vector filled = layout->filled[run.group] - (real)(slot - layout->first_slots[run.group]);
    vector q[SLOTS], tile[ROWS][SLOTS];
    UNROLLED for (int s = 0; s < slots; s++)
        q[s] = run.first > run.offsets[0] ? chunk->q[slot + s] : splat(INFINITY);
    for (int64_t i = run.first; i < run.last; i += ROWS) {
        vector *p = chunk->p + (i - chunk->first);
        whole_tile(measure, slots, chunk->rows + (i - chunk->first) * width, layout->points + slot * width, width,
                   tile);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            if (i + r == run.last) break;
            UNROLLED for (int s = 0; s < slots; s++) {
                if (measure == GAUSSIAN) pool(measure, run.totals, tile[r][s], filled > (real)s, gamma);
                else q[s] = minimum(q[s], tile[r][s]);
                if (measure == AVERAGE || measure == MAX) p[r] = minimum(p[r], tile[r][s]);
            }
            if (i + r + 1 < run.offsets[1]) continue;
            UNROLLED for (int s = 0; s < slots && measure != GAUSSIAN; s++) {
                pool(measure, run.totals, q[s], filled > (real)s, 0);
                q[s] = splat(INFINITY);
            }
            run.offsets++, run.totals++;
        }
    }
    if (run.last > run.offsets[0]) UNROLLED for (int s = 0; s < slots; s++) chunk->q[slot + s] = q[s];
}

static int is_wanted(const Task *task, const Layout *layout, int64_t bag, int64_t group) {
    if (!task->only_missing) return 1;
    const int64_t *columns = layout->columns + group * LANES;
    for (int lane = 0; lane < LANES && columns[lane] >= 0; lane++)
        if (isnan(task->out[bag * layout->count + columns[lane]])) return 1;
    return 0;
}

/* Bags `from` to `to`, as far as they lie in the chunk, against one group. */
INLINE void sweep_run(int measure, Task *task, const Bags *bags, int64_t from, int64_t to, const double *errors,
                      Chunk *chunk, const Layout *layout, int64_t group) {
    const int64_t *offsets = bags->offsets;
    int starts = offsets[from] >= chunk->first, ends = offsets[to] <= chunk->last;
    int needs_p = measure == AVERAGE || measure == MAX; /* the smallest q is also the smallest p */
    Run run = {group, starts ? offsets[from] : chunk->first, ends ? offsets[to] : chunk->last, offsets + from,
               chunk->totals + (starts && ends ? 0 : group)};
    for (int64_t b = 0; b < to - from && starts; b++) run.totals[b] = empty_total(measure);
    for (int64_t i = run.first; i < run.last && needs_p; i++) chunk->p[i - chunk->first] = splat(INFINITY);

    for (int64_t slot = layout->first_slots[group], left; (left = layout->first_slots[group + 1] - slot);) {
        int slots = left == 1 || measure == MANHATTAN ? 1 : left == 2 || left == 4 ? 2 : SLOTS;
        if (slots == 1) sweep_slots(measure, 1, slot, run, chunk, layout, bags->width, task->gamma);
        else if (slots == 2) sweep_slots(measure, 2, slot, run, chunk, layout, bags->width, task->gamma);
        else sweep_slots(measure, SLOTS, slot, run, chunk, layout, bags->width, task->gamma);
        slot += slots;
    }

    for (int64_t b = 0, i = run.first; b < to - from; b++) {
        Total total = run.totals[b];
        for (; i < run.offsets[b + 1] && i < run.last && needs_p; i++)
            pool_p(measure, &total, chunk->p[i - chunk->first], group >= layout->first_spread);
        if (ends) finish(measure, task, bags, from + b, errors[b], layout, group, &total);
        else run.totals[b] = total;
    }
}

/* Bags `from` to `to`, as far as they lie in the chunk, against every group. */
static void sweep_chunk(Task *task, const Bags *bags, int64_t from, int64_t to, Chunk *chunk,
                        const Layout *layout) {
    for (int64_t i = chunk->first, bag = from; i < chunk->last; i++) {
        bag += i == bags->offsets[bag + 1];
        double error = convert(bags, i, chunk->rows + (i - chunk->first) * bags->width);
        if (i == bags->offsets[bag] || error > chunk->errors[bag - from]) chunk->errors[bag - from] = error;
    }
    memset(chunk->rows + (chunk->last - chunk->first) * bags->width, 0, ROWS * bags->width * sizeof(real));
    for (int64_t group = 0; group < layout->groups; group++)
        for (int64_t start = from, stop; start < to; start = stop + 1) {
            for (stop = start; stop < to && is_wanted(task, layout, stop, group);) stop++;
            if (stop == start) continue;
            WITH_MEASURE(task->measure, sweep_run, task, bags, start, stop, chunk->errors + (start - from), chunk,
                         layout, group)
        }
}

int EXPORTED(dense)(Task *task, const Bags *bags, const Layout *layout) {
    const int64_t *offsets = bags->offsets;
    int64_t limit = CHUNK_BYTES / (bags->width * sizeof(real)) / ROWS * ROWS;
    limit = limit < 4 * ROWS ? 4 * ROWS : limit > CHUNK_ROWS ? CHUNK_ROWS : limit;
    Chunk chunk = {.rows = allocate((limit + ROWS) * bags->width, sizeof(real)),
                   .totals = allocate(limit + layout->groups, sizeof(Total)),
                   .q = allocate(layout->first_slots[layout->groups], sizeof(vector))};
    int allocated = chunk.rows && chunk.totals && chunk.q;
    for (int64_t from = 0, to; from < bags->count && allocated; from = to) {
        for (to = from + 1; to < bags->count && offsets[to + 1] - offsets[from] <= limit;) to++;
        for (chunk.first = offsets[from]; chunk.first < offsets[to]; chunk.first = chunk.last) {
            chunk.last = chunk.first + limit < offsets[to] ? chunk.first + limit : offsets[to];
            sweep_chunk(task, bags, from, to, &chunk, layout);
        }
    }
    free(chunk.rows), free(chunk.totals), free(chunk.q);
    return allocated ? 0 : -1;
}

/* ---- Sparse bags, in float64: |x - y|^2 = |x|^2 + |y|^2 - 2 x.y, with the products from an inverted index ---- */

#if BITS == 64

typedef struct {
    Bags by_place;           /* the reference's instances, in the layout's order: place = slot LANES + lane */
    int64_t count;           /* the features that the reference uses */
    const int64_t *features; /* those, ascending */
    const int64_t *starts;   /* each one's first entry */
    const int32_t *places;   /* for each entry: an instance that has the feature */
    const double *values;    /* and its value there */
    double cancelled;        /* a squared distance below this share of |x|^2 has lost too many digits */
} InvertedIndex;

static double squared_difference(const Bags *a, int64_t x, const Bags *b, int64_t y) {
    const double *left = a->values, *right = b->values;
    int64_t i = a->starts[x], j = b->starts[y];
    double sum = 0;
    while (i < a->starts[x + 1] || j < b->starts[y + 1]) {
        int64_t here = i < a->starts[x + 1] ? a->indices[i] : INT64_MAX;
        int64_t there = j < b->starts[y + 1] ? b->indices[j] : INT64_MAX;
        double difference = (here <= there ? left[i++] : 0) - (there <= here ? right[j++] : 0);
        sum += difference * difference;
    }
    return sum;
}

/* Adds -2 x.y to the place of each y that shares a feature with instance x, and returns |x|^2. */
static double add_products(const Bags *bags, int64_t x, const InvertedIndex *index, double *restrict sums) {
    double norm = 0;
    for (int64_t i = bags->starts[x]; i < bags->starts[x + 1]; i++) {
        double value = ((const double *)bags->values)[i];
        norm += value * value;
        int64_t at = 0; /* a binary search */
        for (int64_t span = index->count; span > 1; span -= span / 2)
            at += index->features[at + span / 2] <= bags->indices[i] ? span / 2 : 0;
        if (!index->count || index->features[at] != bags->indices[i]) continue;
        UNROLLED for (int64_t entry = index->starts[at]; entry < index->starts[at + 1]; entry++)
            sums[index->places[entry]] += -2 * value * index->values[entry];
    }
    return norm;
}

/* Instance x of a bag against every group. `sums` holds each |y|^2 before and after. */
INLINE void sweep_instance(int measure, Task *task, const Bags *bags, int64_t bag, int64_t x, const Layout *layout,
                           const InvertedIndex *index, vector *sums, vector *q, Total *totals) {
    double norm = add_products(bags, x, index, (double *)sums), bound = index->cancelled * norm;
    int starts = x == bags->offsets[bag], ends = x + 1 == bags->offsets[bag + 1];
    for (int64_t group = 0; group < layout->groups; group++) {
        int64_t first = layout->first_slots[group], last = layout->first_slots[group + 1];
        Total total = starts ? empty_total(measure) : totals[group];
        vector p = splat(INFINITY);
        for (int64_t slot = first; slot < last; slot++) p = minimum(p, sums[slot]);
        int cancels = smallest_lane(p) + norm < bound;
        p = splat(INFINITY);
        for (int64_t slot = first; slot < last; slot++) {
            vector squared = sums[slot] + norm;
            sums[slot] = layout->points[slot];
            for (int lane = 0; cancels && lane < LANES; lane++)
                if (squared[lane] < bound)
                    squared[lane] = squared_difference(bags, x, &index->by_place, slot * LANES + lane);
            p = minimum(p, squared);
            if (measure != GAUSSIAN && !starts) squared = minimum(squared, q[slot]);
            if (measure != GAUSSIAN && !ends) q[slot] = squared;
            else pool(measure, &total, squared, layout->filled[group] > (real)(slot - first), task->gamma);
        }
        if (measure == AVERAGE || measure == MAX) pool_p(measure, &total, p, group >= layout->first_spread);
        if (ends) finish(measure, task, bags, bag, 0, layout, group, &total);
        else totals[group] = total;
    }
}

int EXPORTED(sparse)(Task *task, const Bags *bags, const Layout *layout, const InvertedIndex *index) {
    int64_t slots = layout->first_slots[layout->groups];
    vector *sums = allocate(slots, sizeof(vector)), *q = allocate(slots, sizeof(vector));
    Total *totals = allocate(layout->groups, sizeof(Total));
    int allocated = sums && q && totals;
    if (allocated) memcpy(sums, layout->points, slots * sizeof(vector));
    for (int64_t bag = 0; bag < bags->count && allocated; bag++)
        for (int64_t x = bags->offsets[bag]; x < bags->offsets[bag + 1]; x++)
            WITH_MEASURE(task->measure, sweep_instance, task, bags, bag, x, layout, index, sums, q, totals)
    free(sums), free(q), free(totals);
    return allocated ? 0 : -1;
}

#endif
#endif
