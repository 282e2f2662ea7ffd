/* Converts stored values into a target's type, and pads it.
 *
 * A batch is larger than the cache and is usually next touched by a device, so stores go around the cache. That spares
 * reading each line before it is written. */
#include "native.h"

/* Blocks start at any byte. */
typedef int16_t __attribute__((aligned(1), may_alias)) Int16;
typedef uint16_t __attribute__((aligned(1), may_alias)) Half;
typedef float __attribute__((aligned(1), may_alias)) Float;

#ifdef HAS_SSE2
/* Runs `one` until `to + i` is aligned, and then streams the vector `four` while there are four values left. A turn of
 * the loop for each vector is a sixth slower than one for each cache line. */
#define STREAM(one, four)                                                              \
    if (!target->is_read_next) {                                                       \
        for (; i < count && (uintptr_t)(to + i) % 16; i++) one;                        \
        while (i + 16 <= count)                                                        \
            for (int part = 0; part < 4; part++, i += 4) _mm_stream_ps(to + i, four);  \
        for (; i + 4 <= count; i += 4) _mm_stream_ps(to + i, four);                    \
    }

INLINE __m128 scaled(__m128i values, float step) { return _mm_mul_ps(_mm_cvtepi32_ps(values), _mm_set1_ps(step)); }

INLINE __m128i widened(const Int16 *from) {
    __m128i four = _mm_loadl_epi64((const void *)from);
    return _mm_srai_epi32(_mm_unpacklo_epi16(four, four), 16);
}
#else
#define STREAM(one, four) (void)target;
#endif

void finish_stores(void) {
#ifdef HAS_SSE2
    _mm_sfence();
#endif
}

static void put_int16(const Target *target, float *to, const Int16 *from, int64_t count) {
    float step = target->int16_step;
    int64_t i = 0;
    STREAM(to[i] = from[i] * step, scaled(widened(from + i), step))
    for (; i < count; i++) to[i] = from[i] * step;
}

static void put_floats(const Target *target, float *to, const Float *from, int64_t count) {
    int64_t i = 0;
    STREAM(to[i] = from[i], _mm_loadu_ps((const void *)(from + i)))
    for (; i < count; i++) to[i] = from[i];
}

static void put_halves(float *to, const Half *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t size = from[i] & 0x7fffu, sign = (from[i] & 0x8000u) << 16, tiny;
        float scaled = (int32_t)size * 0x1p-24f;
        memcpy(&tiny, &scaled, 4);
        uint32_t is_tiny = -(uint32_t)(size < 0x400);
        uint32_t rebased = (size << 13) + (size < 0x7c00 ? 0x38000000u : 0x70000000u);
        uint32_t bits = sign | (tiny & is_tiny) | (rebased & ~is_tiny);
        memcpy(to + i, &bits, 4);
    }
}

/* As `samples.to_int16`. Adding a large number rounds to the nearest even step. */
INLINE int16_t saturated(float sample) {
    float steps = sample * 32768;
    steps = steps > -32768 ? steps : -32768;
    return (int16_t)((MIN(steps, 32767) + 0x1.8p23f) - 0x1.8p23f);
}

void put_raw(const Target *target, int64_t place, const void *from, int64_t count, int encoding) {
    if (target->is_int16) {
        int16_t *to = (int16_t *)target->memory + place;
        if (encoding == INT16) memcpy(to, from, 2 * count);
        else for (int64_t i = 0; i < count; i++) to[i] = saturated(((const Float *)from)[i]);
        return;
    }
    float *to = (float *)target->memory + place;
    if (encoding == INT16) put_int16(target, to, from, count);
    else if (encoding == FLOAT16) put_halves(to, from, count);
    else put_floats(target, to, from, count);
}

/* Audio samples of so many bits. */
void put_integers(const Target *target, int64_t place, const int32_t *from, int64_t count, int bits) {
    float step = 1.0f / (1 << (bits - 1));
    if (target->is_int16) {
        int16_t *to = (int16_t *)target->memory + place;
        if (bits == 16) for (int64_t i = 0; i < count; i++) to[i] = (int16_t)from[i];
        else for (int64_t i = 0; i < count; i++) to[i] = saturated(from[i] * step);
        return;
    }
    float *to = (float *)target->memory + place;
    int64_t i = 0;
    STREAM(to[i] = from[i] * step, scaled(_mm_loadu_si128((const void *)(from + i)), step))
    for (; i < count; i++) to[i] = from[i] * step;
}

void pad(const Target *target, int64_t begin, int64_t end) {
    int64_t i = 0, count = end - begin;
    if (target->is_int16) {
        memset((int16_t *)target->memory + begin, 0, 2 * count);
        return;
    }
    float *to = (float *)target->memory + begin, fill = target->fill;
    STREAM(to[i] = fill, _mm_set1_ps(fill))
    for (; i < count; i++) to[i] = fill;
}
