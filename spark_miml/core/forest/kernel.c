/* Sums of decision trees, by QuickScorer (Lucchese et al., 2015) with a row in each vector lane.
 *
 * A block of rows is stored column by column. Each row has a word with a bit for each leaf of a tree, from left
 * to right. Every split is tested for every row, and where the row would go right, the leaves on the split's left
 * are struck out. The lowest bit that remains is the row's leaf. No branch depends on a row.
 *
 * A word holds a piece of a tree, of up to 31 leaves. Its last bit is never struck out, has the value 0, and means
 * that the row's leaf is in a later piece. layout.py makes this layout.
 *
 * hatch_build.py compiles this file once for each instruction set ISA.
 */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

/* ---- Vectors ---- */

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

enum { ROWS = 64, VECTORS = ROWS / LANES }; /* of a block */
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

typedef union {
    floats values[VECTORS];
    words bits[VECTORS];
    float value[ROWS];
    uint32_t word[ROWS];
} Column;

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_VECTOR UNROLLED for (int v = 0; v < VECTORS; v++)
#define EACH_ROW _Pragma("omp simd") for (int row = 0; row < ROWS; row++)
#define JOIN(name, isa) name##_##isa##_32
#define EXPORTED(name, isa) JOIN(name, isa)

/* ---- What Python passes: see layout.py for the same structures ---- */

enum { NULLS_LEFT, NULLS_RIGHT, IN_SET, KINDS };
#define LAST_BIT 0x80000000u
#define ZERO 1e-35f /* as in twin.py */

/* The first columns are the features in use. Each later one is derived from one of those, its source.
 * With no codes, it is the source with nulls in place of zeros. Otherwise the source is a category, and the column
 * has a bit for each of 32 sets, which says whether the category is in it. */
typedef struct {
    int64_t source;
    int64_t first, codes; /* its table starts at `first`: a word for each code, and then a 0 for all other values */
} Derived;

typedef struct {
    uint32_t column;
    union {
        float threshold;
        uint32_t set; /* its bit */
    };
    uint32_t struck; /* the leaves that a row cannot reach if it goes right */
} Test;

typedef struct {
    double leaves[32];
    int32_t test_counts[KINDS]; /* its tests follow those of the piece before, sorted by kind */
    int32_t continues;          /* whether it is of the same tree as the piece before */
} Piece;

/* ---- From rows to columns ---- */

/* If there are fewer than ROWS rows, the last one is repeated. */
static void transpose(const float *x, int64_t rows, int64_t width, const int64_t *features, int64_t count,
                      Column *columns) {
    enum { AT_ONCE = 8 };
    for (int first = 0; first < ROWS; first += AT_ONCE) {
        const float *from[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) from[i] = x + (first + i < rows ? first + i : rows - 1) * width;
        for (int64_t c = 0; c < count; c++) {
            int64_t feature = features[c];
            float values[AT_ONCE];
            UNROLLED for (int i = 0; i < AT_ONCE; i++) values[i] = from[i][feature];
            UNROLLED for (int i = 0; i < AT_ONCE; i++) columns[c].value[first + i] = values[i];
        }
    }
}

/* The rows of the next block. Wide ones take about as long to come from memory as the trees take. */
typedef struct {
    const char *next, *end;
} Ahead;

INLINE void fetch_some(Ahead *ahead) {
    enum { LINE = 64, LINES = 16 };
    if (ahead->end - ahead->next < LINES * LINE) return;
    UNROLLED for (int i = 0; i < LINES; i++) __builtin_prefetch(ahead->next + i * LINE, 0, 2);
    ahead->next += LINES * LINE;
}

static void derive(const Column *restrict source, const uint32_t *table, int32_t codes, Column *restrict out) {
    if (!codes) {
        EACH_ROW out->value[row] = fabsf(source->value[row]) <= ZERO ? NAN : source->value[row];
        return;
    }
    int32_t places[ROWS];
    EACH_ROW {
        float value = source->value[row];
        places[row] = ((value > -1) & (value < codes)) ? (int32_t)value : codes;
    }
    UNROLLED for (int row = 0; row < ROWS; row++) out->word[row] = table[places[row]];
}

/* ---- One piece of a tree ---- */

/* The leaves that remain after a test, for the rows of vector v. */
INLINE words after(const Test *test, int kind, const Column *column, int v, words remaining) {
    floats values = column->values[v], threshold = test->threshold - (floats){0};
    words bits = column->bits[v];
#if defined(__AVX512F__)
    __mmask16 right = kind == NULLS_LEFT    ? _mm512_cmp_ps_mask(threshold, values, _CMP_LT_OQ)
                      : kind == NULLS_RIGHT ? _mm512_cmp_ps_mask(threshold, values, _CMP_NGE_UQ)
                                            : _mm512_testn_epi32_mask(_mm512_set1_epi32(test->set), (__m512i)bits);
    return (words)_mm512_mask_andnot_epi32((__m512i)remaining, right, _mm512_set1_epi32(test->struck),
                                           (__m512i)remaining);
#else
    if (kind == NULLS_RIGHT) return remaining & ((words)(values <= threshold) | ~test->struck);
    words right = kind == NULLS_LEFT ? (words)(values > threshold) : (words)((bits & test->set) == 0);
    return remaining & ~(right & test->struck);
#endif
}

#if defined(__AVX512F__)

/* The low and the high halves of the leaves are looked up apart, since 32 halves fit in two registers. */
INLINE void add_leaves(const Piece *piece, const words *remaining, double *sums) {
    const words lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, paired = lane / 2 + lane % 2 * 16;
#define PICK(a, b, places) _mm512_permutex2var_epi32(a, (__m512i)(places), b)
    __m512i halves[2][2];
    UNROLLED for (int i = 0; i < 2; i++) {
        __m512i a = _mm512_loadu_si512(piece->leaves + 16 * i), b = _mm512_loadu_si512(piece->leaves + 16 * i + 8);
        halves[0][i] = PICK(a, b, 2 * lane), halves[1][i] = PICK(a, b, 2 * lane + 1);
    }
    EACH_VECTOR {
        /* As a float, bit i has the exponent 127 + i. A lookup reads only the last five bits of a place. */
        words bits = remaining[v] | LAST_BIT, leaf = ((words)_mm512_cvtepi32_ps((__m512i)(bits & -bits)) >> 23) + 1;
        __m512i low = PICK(halves[0][0], halves[0][1], leaf), high = PICK(halves[1][0], halves[1][1], leaf);
        UNROLLED for (int i = 0; i < 2; i++) {
            double *to = sums + LANES * v + 8 * i;
            _mm512_storeu_pd(to, _mm512_loadu_pd(to) + (__m512d)PICK(low, high, paired + 8 * i));
        }
    }
}

#else

INLINE void add_leaves(const Piece *piece, const words *remaining, double *sums) {
    Column stored;
    EACH_VECTOR stored.bits[v] = remaining[v] | LAST_BIT;
    UNROLLED for (int row = 0; row < ROWS; row++) sums[row] += piece->leaves[__builtin_ctz(stored.word[row])];
}

#endif

/* Adds pieces `piece` to `end` to the sums of a block. Returns the test that follows theirs. */
static const Test *add_pieces(const Piece *piece, const Piece *end, const Test *test, const Column *columns,
                              double *restrict sums, Ahead *ahead) {
    words remaining[VECTORS] = {0};
    for (; piece < end; piece++) {
        /* A row that has found its leaf keeps no bit at all in the rest of the tree. */
        if (piece->continues) EACH_VECTOR remaining[v] = (words)(remaining[v] == LAST_BIT);
        else EACH_VECTOR remaining[v] = ~(words){0};
        UNROLLED for (int kind = 0; kind < KINDS; kind++)
            for (const Test *stop = test + piece->test_counts[kind]; test < stop; test++)
                EACH_VECTOR remaining[v] = after(test, kind, columns + test->column, v, remaining[v]);
        add_leaves(piece, remaining, sums);
        fetch_some(ahead);
    }
    return test;
}

/* ---- What Python calls ---- */

/* From x, which is rows x width, to out, which is rows x forests. Forest f ends before piece ends[f].
 * Returns 1 if memory ran out. */
int EXPORTED(forests, ISA)(int64_t rows, int64_t width, int64_t feature_count, int64_t derived_count,
                           int64_t forests, const float *x, const int64_t *features, const Derived *derived,
                           const uint32_t *tables, const Piece *pieces, const Test *tests, const int64_t *ends,
                           double *out) {
    Column *columns = aligned_alloc(64, (feature_count + derived_count + 1) * sizeof(Column));
    if (!columns) return 1;
    for (int64_t first = 0; first < rows; first += ROWS) {
        int64_t count = rows - first < ROWS ? rows - first : ROWS;
        transpose(x + first * width, count, width, features, feature_count, columns);
        for (int64_t d = 0; d < derived_count; d++)
            derive(columns + derived[d].source, tables + derived[d].first, derived[d].codes,
                   columns + feature_count + d);
        int64_t next = first + count, last = next + ROWS < rows ? next + ROWS : rows;
        Ahead ahead = {(const char *)(x + next * width), (const char *)(x + last * width)};
        const Test *test = tests;
        for (int64_t f = 0; f < forests; f++) {
            _Alignas(64) double sums[ROWS] = {0};
            test = add_pieces(pieces + (f ? ends[f - 1] : 0), pieces + ends[f], test, columns, sums, &ahead);
            for (int64_t row = 0; row < count; row++) out[(first + row) * forests + f] = sums[row];
        }
    }
    free(columns);
    return 0;
}
