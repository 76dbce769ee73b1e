/* Distances between bags, fused: a tile of distances between instances is reduced while it is in registers.
 *
 * Each vector lane holds one reference bag, so every minimum and sum is lane-wise. The bags that share a
 * vector are a group, and slot s of a group is their s-th instances. A large bag is instead spread over all
 * lanes of its own group. compiled.py makes this layout, and hausdorff.py defines p and q. Ranges such as
 * "first to last" leave out their end.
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

/* A tile is the distances from ROWS instances to one slot. Each takes a register. */
#if defined(__AVX512F__)
#include <immintrin.h>
enum { BYTES = 64, ROWS = 16 };
#define INTRINSIC(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(__AVX2__)
#include <immintrin.h>
enum { BYTES = 32, ROWS = 12 };
#define INTRINSIC(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#else
#include <arm_neon.h>
enum { BYTES = 16, ROWS = 16 };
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

INLINE int all(mask a) {
#if defined(__AVX512F__)
    return _mm512_movepi32_mask((__m512i)a) == 0xffff;
#elif defined(__AVX2__)
    return _mm256_movemask_epi8((__m256i)a) == -1;
#else
    return vminvq_u32((uint32x4_t)a) != 0;
#endif
}

INLINE real smallest_lane(vector a) {
    real smallest = INFINITY;
    _Pragma("omp simd reduction(min : smallest)") for (int lane = 0; lane < LANES; lane++)
        smallest = a[lane] < smallest ? a[lane] : smallest;
    return smallest;
}

/* e^x for x <= 0, as 2^n e^r with n whole and |r| <= ln(2) / 2, where a short Taylor series is enough. */
INLINE vector exponential(vector x) {
    enum { MANTISSA = BY_PRECISION(23, 52), BIAS = BY_PRECISION(127, 1023), TERMS = BY_PRECISION(6, 12) };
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
    const int64_t *starts, *indices; /* if sparse: each instance's first non-zero; the features */
} Bags;

typedef struct {
    int64_t count, groups, first_spread; /* bags, groups, and the first group that is one spread bag */
    const int64_t *first_slots;          /* group g is slots first_slots[g] to first_slots[g + 1] */
    const int64_t *columns;              /* groups x LANES: each bag's column of the result, or -1 */
    const uint8_t *in_order;             /* groups: whether those are LANES consecutive columns */
    const double *sizes;                 /* groups x LANES: each bag's instances */
    const vector *filled;                /* groups: how many slots of each lane are not padding */
    vector *errors;                      /* groups: how far rounding moved each bag's instances, at most */
    vector *points;                      /* slots x width; if sparse, slots: the squared norms */
} Layout;

typedef struct {
    int64_t measure, only_missing; /* with only_missing, only the NaN in `out` are computed */
    double gamma;
    double *out;      /* bags x reference bags */
    uint8_t *missing; /* bags: set where float32 was too coarse for some pairs, which are left as NaN */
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
    const double *sizes = layout->sizes + group * LANES;
    double size = bags->offsets[bag + 1] - bags->offsets[bag], *out = task->out + bag * layout->count;
    int is_sum = measure == AVERAGE || measure == GAUSSIAN;
    vector extreme = measure == MANHATTAN ? total->extreme : root(total->extreme);
    double values[LANES];
    EACH_LANE values[lane] = is_sum ? total->sum[lane] : extreme[lane];
    if (group >= layout->first_spread) {
        double joined = is_sum ? 0 : measure == MAX ? -smallest_lane(-extreme) : smallest_lane(extreme);
        for (int lane = 0; lane < LANES && is_sum; lane++) joined += total->sum[lane];
        EACH_LANE values[lane] = joined;
        extreme = splat(joined);
    }
    if (is_sum) EACH_LANE values[lane] /= measure == AVERAGE ? size + sizes[lane] : size * sizes[lane];

    if (BITS == 32) {
        /* Moving instances by e moves a Hausdorff distance by at most e, an L1 distance by e sqrt(width), and
         * the Gaussian kernel by e sqrt(gamma). A value is trusted if that is at most 5e-7 of its scale. */
        double gain = 2e6 * sqrt(measure == GAUSSIAN ? task->gamma : measure == MANHATTAN ? bags->width : 1);
        vector scale = measure == GAUSSIAN ? splat(1) : extreme;
        if (measure == AVERAGE) EACH_LANE scale[lane] = values[lane];
        mask trusted = ((layout->errors[group] + (real)error) * (real)gain <= scale) & (scale < INFINITY);
        if (!all(trusted)) {
            for (int lane = 0; lane < LANES; lane++) values[lane] = trusted[lane] ? values[lane] : NAN;
            task->missing[bag] = 1;
        }
    }
    /* Writes go down the rows, a pattern that the processor does not foresee. The next group's lie here. */
    __builtin_prefetch(out + columns[0] + LANES, 1), __builtin_prefetch(out + columns[0] + LANES + 8, 1);
    if (layout->in_order[group] && !task->only_missing) EACH_LANE out[columns[0] + lane] = values[lane];
    else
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

/* Copies an instance to every `stride`-th place, in this precision, and returns how far rounding moved it.
 * A value whose square could underflow counts as lost. */
INLINE double convert(const Bags *bags, int64_t instance, real *restrict to, int stride) {
    int64_t width = bags->width;
    double squared = 0;
#define CONVERT(type) \
    { \
        const type *from = (const type *)bags->values + instance * width; \
        UNROLLED for (int64_t k = 0; k < width; k++) to[k * stride] = from[k]; \
        _Pragma("omp simd reduction(+ : squared)") for (int64_t k = 0; k < width; k++) { \
            double value = from[k], lost = fabs(value) < 1e-11 ? value : value - (real)value; \
            squared += lost * lost; \
        } \
    }
    if (bags->is_float64) CONVERT(double) else CONVERT(float)
    return squared ? sqrt(squared) + 1e-37 : 0; /* an error must not vanish in float32 */
}

/* Fills the layout's points and errors. `instances` is slots x LANES: which instance goes where. */
int EXPORTED(pack)(const Bags *bags, const int64_t *instances, Layout *layout) {
    for (int64_t group = 0; group < layout->groups; group++)
        for (int64_t slot = layout->first_slots[group]; slot < layout->first_slots[group + 1]; slot++)
            for (int lane = 0; lane < LANES; lane++) {
                real *to = (real *)(layout->points + slot * bags->width) + lane;
                double error = convert(bags, instances[slot * LANES + lane], to, LANES);
                real *worst = (real *)(layout->errors + group) + (group < layout->first_spread ? lane : 0);
                if (error > *worst) *worst = error;
            }
    return 0;
}

typedef struct {
    int64_t first_bag, bags, first, size; /* `first` is its first instance, among all */
    real *rows;                           /* its instances, as tiles x width x ROWS */
    struct {
        unsigned bag, ends; /* the first row's bag; a bit for each row that ends a bag */
    } tiles[CHUNK_ROWS / ROWS];
    vector earlier[ROWS];          /* see `compute_tile` */
    vector p[CHUNK_ROWS];          /* for each instance */
    double errors[CHUNK_ROWS];     /* for each bag */
    Total totals[CHUNK_ROWS + 1];  /* for each bag, and one for the rows that fill the last tile */
    vector *carried_q;             /* for each slot: from one piece of a bag to the next */
    Total *carried_totals;         /* for each group: likewise */
} Chunk;

/* The squared distances, or the L1 distances, from ROWS instances to one slot, over `count` features. */
INLINE void sum_features(int measure, const real *rows, const vector *slot, int64_t count, vector *tile) {
    UNROLLED for (int r = 0; r < ROWS; r++) {
        vector difference = slot[0] - rows[r];
        tile[r] = measure == MANHATTAN ? magnitude(difference) : difference * difference;
    }
    for (int64_t k = 1; k < count; k++)
        UNROLLED for (int r = 0; r < ROWS; r++) {
            vector difference = slot[k] - rows[k * ROWS + r];
            tile[r] += measure == MANHATTAN ? magnitude(difference) : difference * difference;
        }
}

/* Likewise over all features. `earlier` is room for the sums of the blocks before the last. */
INLINE void compute_tile(int measure, const real *rows, const vector *slot, int64_t width, vector *earlier,
                         vector tile[ROWS]) {
    int64_t k = 0;
    for (; k + FEATURE_BLOCK < width; k += FEATURE_BLOCK) {
        sum_features(measure, rows + k * ROWS, slot + k, FEATURE_BLOCK, tile);
        UNROLLED for (int r = 0; r < ROWS; r++) earlier[r] = k ? earlier[r] + tile[r] : tile[r];
    }
    sum_features(measure, rows + k * ROWS, slot + k, width - k, tile);
    if (k) UNROLLED for (int r = 0; r < ROWS; r++) tile[r] += earlier[r];
}

/* Passes the tiles that hold rows `first` to `last` by one slot: lowers each row's p, and pools q wherever a
 * bag ends. Takes and returns the q of an unfinished bag. */
INLINE vector sweep_slot(int measure, Chunk *chunk, int64_t first, int64_t last, const vector *slot,
                         int64_t width, mask counts, real gamma, vector q) {
    for (int64_t t = first / ROWS; t * ROWS < last; t++) {
        vector tile[ROWS], *p = chunk->p + t * ROWS;
        compute_tile(measure, chunk->rows + t * ROWS * width, slot, width, chunk->earlier, tile);
        Total *total = chunk->totals + chunk->tiles[t].bag;
        unsigned ends = chunk->tiles[t].ends;
        UNROLLED for (int r = 0; r < ROWS; r++) {
            if (measure == AVERAGE || measure == MAX) p[r] = minimum(p[r], tile[r]);
            if (measure == GAUSSIAN) pool(measure, total, tile[r], counts, gamma);
            else q = minimum(q, tile[r]);
            if (!(ends >> r & 1)) continue;
            if (measure != GAUSSIAN) pool(measure, total, q, counts, 0);
            q = splat(INFINITY);
            total++;
        }
    }
    return q;
}

/* The chunk's bags `from` to `to` against one group. Other bags that share their first or last tile gather
 * values too, which nothing reads. */
INLINE void sweep_group(int measure, Task *task, const Bags *bags, Chunk *chunk, int64_t from, int64_t to,
                        const Layout *layout, int64_t group) {
    const int64_t *offsets = bags->offsets + chunk->first_bag;
    int resumes = offsets[from] < chunk->first, ends = offsets[to] <= chunk->first + chunk->size;
    int64_t first = resumes ? 0 : offsets[from] - chunk->first;
    int64_t last = ends ? offsets[to] - chunk->first : chunk->size;
    int needs_p = measure == AVERAGE || measure == MAX; /* the smallest q is also the smallest p */
    for (int64_t b = from; b < to; b++)
        chunk->totals[b] = resumes ? chunk->carried_totals[group] : empty_total(measure);
    for (int64_t i = first; i < last && needs_p; i++) chunk->p[i] = splat(INFINITY);

    int64_t start = layout->first_slots[group];
    for (int64_t slot = start; slot < layout->first_slots[group + 1]; slot++) {
        vector q = sweep_slot(measure, chunk, first, last, layout->points + slot * bags->width, bags->width,
                              layout->filled[group] > (real)(slot - start), task->gamma,
                              resumes ? chunk->carried_q[slot] : splat(INFINITY));
        if (!ends) chunk->carried_q[slot] = q;
    }

    for (int64_t b = from, i = first; b < to; b++) {
        Total *total = chunk->totals + b;
        for (int64_t stop = ends ? offsets[b + 1] - chunk->first : last; i < stop && needs_p; i++)
            pool_p(measure, total, chunk->p[i], group >= layout->first_spread);
        if (ends) finish(measure, task, bags, chunk->first_bag + b, chunk->errors[b], layout, group, total);
        else chunk->carried_totals[group] = *total;
    }
}

static int is_wanted(const Task *task, const Layout *layout, int64_t bag, int64_t group) {
    if (!task->only_missing) return 1;
    if (!task->missing[bag]) return 0;
    const int64_t *columns = layout->columns + group * LANES;
    const double *out = task->out + bag * layout->count;
    if (BITS == 64 && layout->in_order[group]) {
        vector values;
        memcpy(&values, out + columns[0], sizeof values);
        return !all(values >= 0);
    }
    for (int lane = 0; lane < LANES && columns[lane] >= 0; lane++)
        if (isnan(out[columns[lane]])) return 1;
    return 0;
}

static void load_chunk(const Bags *bags, Chunk *chunk) {
    const int64_t *offsets = bags->offsets + chunk->first_bag;
    for (int64_t i = 0, b = 0; i < chunk->size; i++) {
        int64_t row = i % ROWS, instance = chunk->first + i;
        double error = convert(bags, instance, chunk->rows + (i - row) * bags->width + row, ROWS);
        if (instance == offsets[b] || error > chunk->errors[b]) chunk->errors[b] = error;
        if (row == 0) chunk->tiles[i / ROWS].bag = b, chunk->tiles[i / ROWS].ends = 0;
        if (instance + 1 == offsets[b + 1]) chunk->tiles[i / ROWS].ends |= 1u << row, b++;
    }
}

static void sweep_chunk(Task *task, const Bags *bags, Chunk *chunk, const Layout *layout) {
    for (int64_t group = 0; group < layout->groups; group++)
        for (int64_t from = 0, to; from < chunk->bags; from = to + 1) {
            for (to = from; to < chunk->bags && is_wanted(task, layout, chunk->first_bag + to, group);) to++;
            if (to == from) continue;
            WITH_MEASURE(task->measure, sweep_group, task, bags, chunk, from, to, layout, group)
        }
}

int EXPORTED(dense)(Task *task, const Bags *bags, const Layout *layout) {
    const int64_t *offsets = bags->offsets;
    int64_t limit = CHUNK_BYTES / (bags->width * sizeof(real)) / ROWS * ROWS;
    limit = limit < 2 * ROWS ? 2 * ROWS : limit > CHUNK_ROWS ? CHUNK_ROWS : limit;
    Chunk chunk = {.rows = calloc(limit * bags->width, sizeof(real)),
                   .carried_q = allocate(layout->first_slots[layout->groups], sizeof(vector)),
                   .carried_totals = allocate(layout->groups, sizeof(Total))};
    int allocated = chunk.rows && chunk.carried_q && chunk.carried_totals;
    for (int64_t from = 0, to; from < bags->count && allocated; from = to) {
        for (to = from + 1; to < bags->count && offsets[to + 1] - offsets[from] <= limit;) to++;
        if (task->only_missing && !memchr(task->missing + from, 1, to - from)) continue;
        chunk.first_bag = from, chunk.bags = to - from;
        for (chunk.first = offsets[from]; chunk.first < offsets[to]; chunk.first += limit) {
            chunk.size = offsets[to] - chunk.first < limit ? offsets[to] - chunk.first : limit;
            load_chunk(bags, &chunk);
            sweep_chunk(task, bags, &chunk, layout);
        }
    }
    free(chunk.rows), free(chunk.carried_q), free(chunk.carried_totals);
    return allocated ? 0 : -1;
}

/* ---- Sparse bags, in float64: |x - y|^2 = |x|^2 + |y|^2 - 2 x.y, with x.y from an inverted index ---- */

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
INLINE void sweep_instance(int measure, Task *task, const Bags *bags, int64_t bag, int64_t x,
                           const Layout *layout, const InvertedIndex *index, vector *sums, vector *q,
                           Total *totals) {
    double norm = add_products(bags, x, index, (double *)sums), bound = index->cancelled * norm;
    int starts = x == bags->offsets[bag], ends = x + 1 == bags->offsets[bag + 1];
    for (int64_t group = 0; group < layout->groups; group++) {
        int64_t first = layout->first_slots[group], last = layout->first_slots[group + 1];
        Total total = starts ? empty_total(measure) : totals[group];
        vector p = splat(INFINITY);
        for (int64_t slot = first; slot < last; slot++) p = minimum(p, sums[slot]);
        int cancels = !all(p + norm >= bound);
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
