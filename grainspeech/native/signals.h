/* What the files that work on float32 audio share. Their callers see to it that lengths fit. */
#pragma once
#include "native.h"

/* The compiler turns this into whatever vectors the machine has. */
enum { LANES = 8 };
typedef float Lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* Some rows of a batch of (any, width, channels), and their lengths. */
typedef struct {
    float *values;
    int64_t width, channels, count;
    const int64_t *numbers, *lengths;
} Rows;
EXPORT_SIZE(Rows);

INLINE float *row_at(const Rows *rows, int64_t n) { return rows->values + rows->numbers[n] * rows->width * rows->channels; }

/* Of `LANES` by `LANES` values. The steps are from one row to the next. */
#ifdef HAS_AVX2
INLINE void transpose(const float *from, int64_t from_step, float *to, int64_t to_step) {
    for (int half = 0; half < LANES; half += 4) {
        __m256 rows[4];
        for (int i = 0; i < 4; i++) rows[i] = _mm256_loadu2_m128(from + (i + 4) * from_step + half, from + i * from_step + half);
        __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 c = _mm256_unpackhi_ps(rows[0], rows[1]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + half * to_step, _mm256_shuffle_ps(a, b, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_step, _mm256_shuffle_ps(a, b, 0xEE));
        _mm256_storeu_ps(to + (half + 2) * to_step, _mm256_shuffle_ps(c, d, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_step, _mm256_shuffle_ps(c, d, 0xEE));
    }
}
#else
INLINE void transpose(const float *from, int64_t from_step, float *to, int64_t to_step) {
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < LANES; j++) to[i * to_step + j] = from[j * from_step + i];
}
#endif

/* The greatest size of a value. Without their signs, floats are ordered as their bits are. */
INLINE float peak_of(const float *values, int64_t count) {
    int32_t peak = 0, bits;
    for (int64_t i = 0; i < count; i++) {
        memcpy(&bits, values + i, 4);
        peak = MAX(peak, bits & 0x7FFFFFFF);
    }
    float value;
    memcpy(&value, &peak, 4);
    return value;
}
