/* Encodes 16- or 24-bit samples as a whole fastflac file. The same samples always give the same bytes. */
#include "fastflac.h"

typedef struct {
    uint8_t *next;
    uint64_t pending; /* its low `count` bits, fewer than eight between calls */
    int count;
} Writer;

/* Up to 56 bits. It stores eight bytes, of which the next call overwrites those that are not yet complete. */
INLINE void put(Writer *writer, uint64_t value, int count) {
    writer->pending = writer->pending << count | value;
    writer->count += count;
    uint64_t word = writer->pending << (64 - writer->count);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    memcpy(writer->next, &word, 8);
    writer->next += writer->count / 8;
    writer->count %= 8;
}

INLINE uint64_t low_bits(int32_t value, int count) { return (uint32_t)value & ((1ull << count) - 1); }

static uint16_t crc16_tables[8][256]; /* of a byte that 0 to 7 zero bytes follow */

__attribute__((constructor)) static void make_crc16_tables(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint16_t crc = byte << 8;
        for (int bit = 0; bit < 64; bit++) {
            crc = crc << 1 ^ (crc & 0x8000 ? 0x8005 : 0);
            crc16_tables[bit / 8][byte] = crc;
        }
    }
}

static uint16_t crc16(const uint8_t *bytes, const uint8_t *end) {
    uint16_t crc = 0;
    for (; end - bytes >= 8; bytes += 8) {
        uint16_t rest = 0;
        for (int i = 2; i < 8; i++) rest ^= crc16_tables[7 - i][bytes[i]];
        crc = rest ^ crc16_tables[7][bytes[0] ^ crc >> 8] ^ crc16_tables[6][bytes[1] ^ (crc & 0xFF)];
    }
    for (; bytes < end; bytes++) crc = crc << 8 ^ crc16_tables[0][*bytes ^ crc >> 8];
    return crc;
}

static uint8_t crc8(const uint8_t *bytes, const uint8_t *end) {
    uint8_t crc = 0;
    for (; bytes < end; bytes++) {
        crc ^= *bytes;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x80 ? 7 : 0);
    }
    return crc;
}

typedef struct {
    int count, depth, wasted, order, halvings, bits; /* `bits` is its size, apart from what every subframe has */
    int32_t residuals[MOST_ORDER + 1][FRAME]; /* of each order. Those of order 0 are the samples */
    uint8_t widths[MOST_ORDER + 1][FRAME / PARTITION];
} Subframe;

/* The bits that each of these values fits in, with its sign. */
INLINE int width_of(const int32_t *values, int count) {
    uint32_t used = 0;
    for (int i = 0; i < count; i++) used |= (uint32_t)values[i] << 1 ^ (uint32_t)(values[i] >> 31);
    return used ? 32 - __builtin_clz(used) : 0;
}

/* Chooses the order that makes `residuals[0]` smallest. */
static void plan(Subframe *subframe, int count, int depth) {
    int32_t *samples = subframe->residuals[0];
    uint32_t used = 0;
    for (int i = 0; i < count; i++) used |= samples[i];
    int wasted = used ? __builtin_ctz(used) : 0, halvings = 0;
    for (int i = 0; wasted && i < count; i++) samples[i] >>= wasted;
    while ((count >> halvings) % 2 == 0 && count >> halvings >= 2 * PARTITION) halvings++;
    subframe->count = count, subframe->depth = depth - wasted, subframe->wasted = wasted, subframe->halvings = halvings;

    subframe->bits = INT32_MAX;
    for (int order = 0, size = count >> halvings; order <= MOST_ORDER && order < count; order++) {
        int32_t *residuals = subframe->residuals[order];
        if (order) {
            const int32_t *lower = subframe->residuals[order - 1];
            for (int i = 0; i < order; i++) residuals[i] = 0;
            for (int i = order; i < count; i++) residuals[i] = lower[i] - lower[i - 1];
        }
        int bits = order * subframe->depth;
        for (int part = 0; part < 1 << halvings; part++) {
            int width = size == PARTITION ? width_of(residuals + part * size, PARTITION) : width_of(residuals + part * size, size);
            subframe->widths[order][part] = width;
            bits += width * (part ? size : size - order);
        }
        if (bits >= subframe->bits) break; /* a higher order would hardly be better again */
        subframe->bits = bits, subframe->order = order;
    }
}

/* As many at a time as `put` takes, since each call waits for the one before. */
INLINE const int32_t *put_groups(Writer *writer, const int32_t *value, const int32_t *end, int width, const int group) {
    for (; end - value >= group; value += group) {
        uint64_t word = 0;
        for (int i = 0; i < group; i++) word = word << width | low_bits(value[i], width);
        put(writer, word, group * width);
    }
    return value;
}

static void put_subframe(Writer *to, const Subframe *subframe) {
    Writer writer = *to; /* a copy, which the stores cannot alias */
    int order = subframe->order, size = subframe->count >> subframe->halvings;
    put(&writer, (FIXED + order) << 1 | !!subframe->wasted, 8);
    if (subframe->wasted) put(&writer, 1, subframe->wasted);
    for (int i = 0; i < order; i++) put(&writer, low_bits(subframe->residuals[0][i], subframe->depth), subframe->depth);
    put(&writer, subframe->halvings, 6);
    for (int part = 0; part < 1 << subframe->halvings; part++) {
        int width = subframe->widths[order][part];
        const int32_t *value = subframe->residuals[order] + (part ? part * size : order);
        const int32_t *end = subframe->residuals[order] + (part + 1) * size;
        put(&writer, ESCAPE << 5 | width, 9);
        if (width && width <= 14) value = put_groups(&writer, value, end, width, 4);
        if (width) put_groups(&writer, value, end, width, 1);
    }
    *to = writer;
}

static void put_frame_header(Writer *writer, int number, int count, int layout, int depth) {
    const uint8_t *start = writer->next;
    put(writer, SYNC, 16);
    put(writer, (count == FRAME ? SIZE_IS_FRAME : SIZE_FOLLOWS) << 4, 8);
    put(writer, layout << 4 | depth_code(depth) << 1, 8);
    if (number < 0x80) put(writer, number, 8);
    else put(writer, 0xC080 | number >> 6 << 8 | number % 64, 16);
    if (count != FRAME) put(writer, count - 1, 16);
    put(writer, crc8(start, writer->next), 8);
}

static void put_stream_header(Writer *writer, int64_t frames, int channels, int rate, int depth) {
    for (const char *letter = "fLaC"; *letter; letter++) put(writer, *letter, 8);
    put(writer, 0x80000022, 32); /* the last block of metadata: STREAMINFO, of 34 bytes */
    put(writer, FRAME << 16 | FRAME, 32);
    put(writer, 0, 48); /* the sizes of frames are not given */
    put(writer, rate << 8 | (channels - 1) << 5 | (depth - 1), 28);
    put(writer, frames, 36);
    for (int word = 0; word < 4; word++) put(writer, 0, 32); /* nor is the MD5 */
}

static void copy_channel(int32_t *to, const void *samples, int64_t first, int count, int stride, int depth) {
    if (depth == 24) for (int i = 0; i < count; i++) to[i] = ((const int32_t *)samples)[first + i * stride];
    else for (int i = 0; i < count; i++) to[i] = ((const int16_t *)samples)[first + i * stride];
}

/* Samples are int16 for a depth of 16, and int32 for 24. `to` has room for 4 bytes a sample and 256 more.
 * Gives the file's size, or 0 for what it cannot hold. */
EXPORT int64_t encode_fastflac(const void *samples, int64_t frames, int channels, int rate, int depth, uint8_t *to) {
    if (frames < 1 || frames > 0x800 * FRAME || channels < 1 || channels > MOST_CHANNELS || rate < 1 || rate >> 20) return 0;
    Subframe *subframes = malloc((MOST_CHANNELS + 1) * sizeof *subframes);
    if (!subframes) return 0;
    Writer writer = {to, 0, 0};
    put_stream_header(&writer, frames, channels, rate, depth);
    for (int64_t first = 0; first < frames; first += FRAME) {
        int count = MIN(FRAME, frames - first);
        Subframe *side = subframes + 2;
        for (int channel = 0; channel < channels; channel++)
            copy_channel(subframes[channel].residuals[0], samples, first * channels + channel, count, channels, depth);
        for (int i = 0; channels == 2 && i < count; i++)
            side->residuals[0][i] = subframes[0].residuals[0][i] - subframes[1].residuals[0][i];
        for (int channel = 0; channel < channels; channel++) plan(subframes + channel, count, depth);
        if (channels == 2) plan(side, count, depth + 1);
        int has_side = channels == 2 && side->bits < subframes[1].bits;

        const uint8_t *start = writer.next;
        put_frame_header(&writer, first / FRAME, count, has_side ? LEFT_AND_SIDE : channels - 1, depth);
        for (int channel = 0; channel < channels; channel++) put_subframe(&writer, has_side && channel ? side : subframes + channel);
        if (writer.count) put(&writer, 0, 8 - writer.count);
        put(&writer, crc16(start, writer.next), 16);
    }
    free(subframes);
    return writer.next - to;
}
