/* Decodes fastflac, and returns 0 for any other file. It stays within its buffers on any input.
 *
 *     file       | stream header | frame | frame | ...              a frame has 1,024 samples of each channel
 *     frame      | header | subframe of each channel | CRC |
 *     subframe   | order | first samples | partition | partition | ...
 *     partition  | escape | width | residuals, usually 32, of `width` bits each |
 *
 * `unpack` reads a partition's residuals, and `integrate` sums them into samples. Most of the time goes to those two.
 *
 * FLAC's own CRCs are not checked, since the block's checksum covers the same bytes. Sums wrap around, so they are
 * unsigned. */
#include "fastflac.h"

enum { ROOM = FRAME + 8 }; /* for a frame, whose last group of eight may run over */
enum { HELD = 8 * FRAME }; /* values that are converted together */
enum { WINDOW_BITS = 57 }; /* of eight bytes, after up to seven bits that are passed over */
enum { WIDEST_IN_LANES = 25 }; /* bits, so that a value lies within four bytes, and two lie within a window */

typedef struct {
    const uint8_t *bytes;
    uint64_t place, end; /* in bits. Reading starts only at or before the end, and `SLACK` covers the rest */
} Bits;

/* The next `WINDOW_BITS` bits or more, at the top. */
INLINE uint64_t window(const uint8_t *bytes, uint64_t place) {
    uint64_t word;
    memcpy(&word, bytes + place / 8, 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word << place % 8;
}

/* Past the end it gives zeros, and `place` shows that. */
INLINE uint32_t take(Bits *bits, int count) {
    uint32_t value = bits->place <= bits->end ? window(bits->bytes, bits->place) >> (64 - count) : 0;
    bits->place += count;
    return value;
}

#ifdef HAS_AVX2
/* Each lane gathers the four bytes that its value starts in, shifts out the bits before the value, and then shifts it
 * down with its sign. With a width of 10, in the first three of the eight lanes:
 *
 *     bytes      0        1        2        3        4        5
 *                ...aaaaa aaaaabbb bbbbbbbc cccccccc cddddddd dddeeeee
 *     `order`    bytes 0 to 3     bytes 1 to 4     bytes 2 to 5
 *     `up`       3                5                7
 *
 * A shuffle cannot cross the middle of a register, so the upper four lanes get a load of their own. */
INLINE void unpack_eights(const uint8_t *from, int first, int width, int count, uint32_t *to) {
    int upper = (first + 4 * width) / 8;
    __m256i starts = _mm256_mullo_epi16(_mm256_set1_epi32(width), _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3));
    starts = _mm256_add_epi32(starts, _mm256_setr_m128i(_mm_set1_epi32(first), _mm_set1_epi32((first + 4 * width) % 8)));
    __m256i order = _mm256_mullo_epi32(_mm256_srli_epi32(starts, 3), _mm256_set1_epi32(0x01010101));
    order = _mm256_add_epi32(order, _mm256_set1_epi32(0x00010203));
    __m256i up = _mm256_and_si256(starts, _mm256_set1_epi32(7));
    __m256i down = _mm256_set1_epi32(32 - width);
    for (int i = 0; i < count; i += 8, from += width) {
        __m256i words = _mm256_loadu2_m128i((const void *)(from + upper), (const void *)from);
        words = _mm256_srav_epi32(_mm256_sllv_epi32(_mm256_shuffle_epi8(words, order), up), down);
        _mm256_storeu_si256((void *)(to + i), words);
    }
}
#else
/* The compiler turns these into SSE2 or NEON. SSE2 cannot gather bytes, or shift each lane by an amount of its own, so
 * the code below does neither. */
typedef uint32_t Four __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t SignedFour __attribute__((vector_size(16)));
typedef uint64_t Windows __attribute__((vector_size(16)));

/* Four of the lanes of `a`, which are 0 to 3, and of `b`, which are 4 to 7. */
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (Four){__VA_ARGS__})
#endif

/* The 32 bits from each of four places: `first`, `first + step`, `first + 2 * step` and `first + 3 * step`. A window
 * serves two of them, so only `57 - step` bits of the second and fourth are sure to be there.
 *
 *     windows    [ A B . . | C D . . ]    two lanes of 64 bits
 *     shifted    [ B . . . | D . . . ]
 *     result     [ A | B | C | D ]        the top halves of those */
INLINE Four four_places(const uint8_t *from, uint64_t first, int step) {
    enum { TOP = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ }; /* which half of a window is its top */
    Windows windows = {window(from, first), window(from, first + 2 * step)};
    Windows shifted = windows << step;
    return PICK((Four)windows, (Four)shifted, TOP, TOP + 4, TOP + 2, TOP + 6);
}

/* The value at the top of each lane, with its sign. */
INLINE Four top_values(Four lanes, int width) { return (Four)((SignedFour)lanes >> (32 - width)); }

/* Narrow values, as most of 16-bit speech has, are fetched two to a lane, which halves the loads:
 *
 *     pairs      [ a b . | c d . | e f . | g h . ]
 *     evens      [     a |     c |     e |     g ]
 *     odds       [     b |     d |     f |     h ] */
INLINE void unpack_eights(const uint8_t *from, int first, int width, int count, uint32_t *to) {
    if (4 * width <= WINDOW_BITS) {
        for (int i = 0; i < count; i += 8, from += width) {
            Four pairs = four_places(from, first, 2 * width);
            Four evens = top_values(pairs, width);
            Four odds = top_values(pairs << width, width);
            *(Four *)(to + i) = PICK(evens, odds, 0, 4, 1, 5);
            *(Four *)(to + i + 4) = PICK(evens, odds, 2, 6, 3, 7);
        }
        return;
    }
    for (int i = 0; i < count; i += 8, from += width) {
        *(Four *)(to + i) = top_values(four_places(from, first, width), width);
        *(Four *)(to + i + 4) = top_values(four_places(from, first + 4 * width, width), width);
    }
}
#endif

/* Reads `count` signed values of `width` bits each. It may write up to seven values more.
 *
 * Eight values take exactly `width` bytes, so every group of eight starts at the same bit of a byte. */
INLINE void unpack(const uint8_t *bytes, uint64_t place, int width, int count, uint32_t *to) {
    if (!width) {
        memset(to, 0, count * sizeof *to);
        return;
    }
    if (width <= WIDEST_IN_LANES) {
        unpack_eights(bytes + place / 8, place % 8, width, count, to);
        return;
    }
    for (int i = 0; i < count; i++, place += width) to[i] = (int64_t)window(bytes, place) >> (64 - width);
}

/* Takes `order` running sums, one upon the other. It may change up to seven values more.
 *
 * Within four lanes, a running sum is two shifted additions. Then the total of all earlier values is added:
 *
 *     sums            [ a | b   | c     | d       ]
 *     + one lane on   [ a | a+b | b+c   | c+d     ]
 *     + two lanes on  [ a | a+b | a+b+c | a+b+c+d ]
 *
 * AVX2 does so in both halves of a register, and adds the lower half's total to the upper half. */
INLINE void integrate(uint32_t *values, int count, const int order) {
#ifdef HAS_AVX2
    __m256i totals[MOST_ORDER] = {0};
    for (int i = 0; i < count; i += 8) {
        __m256i sums = _mm256_loadu_si256((void *)(values + i));
        for (int level = 0; level < order; level++) {
            sums = _mm256_add_epi32(sums, _mm256_slli_epi64(sums, 32));
            __m256i seconds = _mm256_shuffle_epi8(sums, _mm256_setr_epi32(-1, -1, 0x07060504, 0x07060504, -1, -1, 0x07060504, 0x07060504));
            sums = _mm256_add_epi32(sums, seconds);
            __m256i halves = _mm256_shuffle_epi32(sums, 0xFF), swapped = _mm256_permute2x128_si256(halves, halves, 1);
            sums = _mm256_add_epi32(sums, _mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xF0));
            sums = _mm256_add_epi32(sums, totals[level]);
            totals[level] = _mm256_add_epi32(totals[level], _mm256_add_epi32(halves, swapped));
        }
        _mm256_storeu_si256((void *)(values + i), sums);
    }
#else
    const Four zeros = {0};
    Four totals[MOST_ORDER] = {0};
    for (int i = 0; i < count; i += 4) {
        Four sums = *(Four *)(values + i);
        for (int level = 0; level < order; level++) {
            sums += PICK(zeros, sums, 3, 4, 5, 6);
            sums += PICK(zeros, sums, 2, 3, 4, 5);
            sums += totals[level];
            totals[level] = PICK(sums, sums, 3, 3, 3, 3);
        }
        *(Four *)(values + i) = sums;
    }
#endif
}

static void undo_prediction(uint32_t *values, int count, int order) {
    /* The first samples are stored as they are. As residuals of silence before them, they need no case of their own. */
    for (int level = 0; level < order; level++)
        for (int i = order - 1; i > 0; i--) values[i] -= values[i - 1];
    switch (order) { /* so that each is compiled for its order */
        case 1: integrate(values, count, 1); break;
        case 2: integrate(values, count, 2); break;
        case 3: integrate(values, count, 3); break;
        case 4: integrate(values, count, 4); break;
    }
}

/* With no `to`, it only passes over them. */
static int read_residuals(Bits *bits, int count, int order, uint32_t *to) {
    if (take(bits, 2)) return 0;
    int halvings = take(bits, 4), size = count >> halvings;
    if (size << halvings != count || size < order) return 0;
    const uint8_t *bytes = bits->bytes;
    uint64_t place = bits->place, end = bits->end;
    for (int done = order, stop = size; stop <= count; done = stop, stop += size) {
        if (place > end) return 0;
        int header = window(bytes, place) >> (64 - 9), width = header % 32;
        uint64_t first = place + 9;
        place = first + width * (stop - done);
        if (header / 32 != ESCAPE || place > end) return 0;
        if (to && stop - done == PARTITION) unpack(bytes, first, width, PARTITION, to + done);
        else if (to) unpack(bytes, first, width, stop - done, to + done);
    }
    bits->place = place;
    return 1;
}

static int read_subframe(Bits *bits, int count, int depth, uint32_t *to) {
    int order = (int)take(bits, 7) - FIXED, wasted = take(bits, 1);
    while (wasted && wasted < depth && !take(bits, 1)) wasted++;
    if (order < 0 || order > MOST_ORDER || order > count || (depth -= wasted) < 1) return 0;
    for (int i = 0; i < order; i++) {
        uint32_t sample = (int32_t)(take(bits, depth) << (32 - depth)) >> (32 - depth);
        if (to) to[i] = sample;
    }
    if (!read_residuals(bits, count, order, to)) return 0;
    if (to) undo_prediction(to, count, order);
    for (int i = 0; to && wasted && i < count; i++) to[i] <<= wasted;
    return 1;
}

/* Gives the frame's samples, or 0. They are written, interleaved, to any `to`. */
static int read_frame(Bits *bits, int channels, int depth, uint32_t *to) {
    if (take(bits, 16) != SYNC) return 0;
    int size_code = take(bits, 4), rate_code = take(bits, 4), layout = take(bits, 4), depths = take(bits, 4);
    int has_side = channels == 2 && layout == LEFT_AND_SIDE, lead = take(bits, 8);
    for (; lead >= 0xC0; lead = (lead << 1 & 0xFF) | 0x80) bits->place += 8; /* the frame's number, as UTF-8 */
    int count = size_code == SIZE_IS_FRAME ? FRAME : size_code == SIZE_FOLLOWS ? (int)take(bits, 16) + 1 : 0;
    bits->place += 8;
    if (!count || count > FRAME || rate_code || depths != 2 * depth_code(depth) || (layout != channels - 1 && !has_side))
        return 0;
    uint32_t plane[ROOM];
    for (int channel = 0; channel < channels; channel++) {
        int is_side = has_side && channel;
        if (!read_subframe(bits, count, depth + is_side, channels == 1 || !to ? to : plane)) return 0;
        for (int i = 0; to && channels > 1 && i < count; i++)
            to[i * channels + channel] = is_side ? to[2 * i] - plane[i] : plane[i];
    }
    bits->place = (bits->place + 7) / 8 * 8 + 16;
    return bits->place <= bits->end ? count : 0;
}

/* `SLACK` bytes after the file must be readable. */
EXPORT int put_fastflac(const Target *target, const Wanted *wanted) {
    static const uint8_t opening[] = {'f', 'L', 'a', 'C', 0x80, 0, 0, 34, FRAME >> 8, 0, FRAME >> 8, 0};
    if (wanted->size < STREAM_HEADER || memcmp(wanted->bytes, opening, sizeof opening)) return 0;
    Bits bits = {wanted->bytes, 18 * 8 + 20, wanted->size * 8};
    int channels = take(&bits, 3) + 1, depth = take(&bits, 5) + 1;
    if (channels != target->width || (depth != 16 && depth != 24)) return 0;
    bits.place = STREAM_HEADER * 8;

    int64_t position = 0, stop = wanted->start + wanted->count;
    for (; position + FRAME <= wanted->start; position += FRAME)
        if (read_frame(&bits, channels, depth, NULL) != FRAME) return 0;
    uint32_t held[HELD + 8];
    for (int64_t first = position; first < stop; first = position) {
        while (position < stop && (position - first + FRAME) * channels <= HELD) {
            int count = read_frame(&bits, channels, depth, held + (position - first) * channels);
            if ((position += count) < stop && count != FRAME) return 0;
        }
        int64_t begin = MAX(first, wanted->start), place = wanted->place + (begin - wanted->start) * channels;
        put_integers(target, place, (int32_t *)held + (begin - first) * channels, (MIN(position, stop) - begin) * channels, depth);
    }
    return 1;
}
