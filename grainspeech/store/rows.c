/* Reads, checks, decodes and converts the blocks of a whole batch in one call, which needs no GIL.
 *
 * It is only a short cut. Whatever it does not know or cannot read makes it return 0, and the caller then takes the
 * ordinary route, which says what is wrong. See native.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { FILE_ = 1, INT16 = 2, FLOAT32 = 3, FLOAT16 = 4 }; /* layout.Encoding */
enum { PAGE_HEADER = 24, PAGE_DATA = 65536 - PAGE_HEADER, CHUNK_GAP = 64 }; /* framing.py */
enum { RUN_BYTES = 1 << 18, MOST_BYTES = 1 << 24, DECODED_VALUES = 1 << 14 };

typedef struct { /* stream.EXTENT */
    uint32_t shard, record;
    uint64_t offset, size, checksum;
    int64_t span, start, count, done;
} Extent;

typedef struct { /* libsndfile's SF_INFO */
    int64_t frames;
    int rate, channels, format, sections, seekable;
} SoundInfo;

typedef struct {
    uint64_t (*checksum)(const void *, size_t);
    void *(*sound_open)(void *, int, SoundInfo *, void *);
    int64_t (*sound_seek)(void *, int64_t, int);
    int64_t (*sound_read)(void *, int16_t *, int64_t);
    int (*sound_close)(void *);
    const char **paths;
    int32_t *kept; /* for each shard, a descriptor that stays open, or -1 */
    int32_t *slots; /* how many more may stay open in the whole process */
} Reader;

typedef struct {
    char *memory;
    int64_t rows, frames, width;
    int32_t is_int16; /* otherwise float32 */
    float int16_step, fill;
} Target;

/* Blocks start at any byte. */
typedef int16_t __attribute__((aligned(1), may_alias)) Int16;
typedef uint16_t __attribute__((aligned(1), may_alias)) Half;
typedef float __attribute__((aligned(1), may_alias)) Float;

/* A batch is larger than the cache and is next touched by a device, so stores go around the cache. That spares
 * reading each line before it is written. */
static void put_int16(float *to, const Int16 *from, int64_t count, float step) {
    int64_t i = 0;
#ifdef __SSE2__
    for (; i < count && (uintptr_t)(to + i) % 16; i++) to[i] = from[i] * step;
    for (__m128 steps = _mm_set1_ps(step); i + 8 <= count; i += 8) {
        __m128i both = _mm_loadu_si128((const __m128i *)(from + i));
        _mm_stream_ps(to + i, _mm_mul_ps(_mm_cvtepi32_ps(_mm_srai_epi32(_mm_unpacklo_epi16(both, both), 16)), steps));
        _mm_stream_ps(to + i + 4, _mm_mul_ps(_mm_cvtepi32_ps(_mm_srai_epi32(_mm_unpackhi_epi16(both, both), 16)), steps));
    }
#endif
    for (; i < count; i++) to[i] = from[i] * step;
}

static void put_floats(float *to, const Float *from, int64_t stride, int64_t count) {
    int64_t i = 0;
#ifdef __SSE2__
    for (; i < count && (uintptr_t)(to + i) % 16; i++) to[i] = from[i * stride];
    for (; i + 4 <= count; i += 4) _mm_stream_ps(to + i, stride ? _mm_loadu_ps((const void *)(from + i)) : _mm_set1_ps(*from));
#endif
    for (; i < count; i++) to[i] = from[i * stride];
}

static void put_halves(float *to, const Half *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t size = from[i] & 0x7fffu, sign = (from[i] & 0x8000u) << 16, tiny;
        float scaled = (int32_t)size * 0x1p-24f;
        memcpy(&tiny, &scaled, 4);
        uint32_t is_tiny = -(uint32_t)(size < 0x400), rebased = (size << 13) + (size < 0x7c00 ? 0x38000000u : 0x70000000u);
        uint32_t bits = sign | (tiny & is_tiny) | (rebased & ~is_tiny);
        memcpy(to + i, &bits, 4);
    }
}

static void put(const Target *target, int64_t place, const void *from, int64_t count, int encoding) {
    float *to = (float *)target->memory + place;
    if (target->is_int16) memcpy((int16_t *)target->memory + place, from, 2 * count);
    else if (encoding == INT16) put_int16(to, from, count, target->int16_step);
    else if (encoding == FLOAT16) put_halves(to, from, count);
    else put_floats(to, from, 1, count);
}

static void pad(const Target *target, int64_t begin, int64_t end) {
    if (target->is_int16) memset((int16_t *)target->memory + begin, 0, 2 * (end - begin));
    else put_floats((float *)target->memory + begin, &target->fill, 0, end - begin);
}

/* A file in memory, for libsndfile. */
typedef struct { const char *bytes; int64_t size, place; } Memory;
static int64_t memory_size(Memory *file) { return file->size; }
static int64_t memory_tell(Memory *file) { return file->place; }
static int64_t memory_seek(int64_t offset, int whence, Memory *file) {
    offset += whence == SEEK_CUR ? file->place : whence == SEEK_END ? file->size : 0;
    return file->place = offset < 0 ? 0 : offset > file->size ? file->size : offset;
}
static int64_t memory_read(void *to, int64_t count, Memory *file) {
    if (count > file->size - file->place) count = file->size - file->place;
    memcpy(to, file->bytes + file->place, count);
    file->place += count;
    return count;
}

static int put_flac(const Reader *reader, const Target *target, int64_t place, const char *bytes, const Extent *extent) {
    void *calls[] = {memory_size, memory_seek, memory_read, NULL, memory_tell};
    Memory file = {bytes, extent->size, 0};
    SoundInfo info = {0};
    int16_t decoded[DECODED_VALUES];
    void *sound = extent->size > 4 && !memcmp(bytes, "fLaC", 4) ? reader->sound_open(calls, 0x10, &info, &file) : NULL;
    if (!sound) return 0;
    int is_good = (info.format & 0xffff) == 2 /* 16 bits */ && info.channels == target->width &&
                  (!extent->start || reader->sound_seek(sound, extent->start, SEEK_SET) == extent->start);
    for (int64_t done = 0, step; is_good && done < extent->count; done += step) {
        step = extent->count - done < DECODED_VALUES / info.channels ? extent->count - done : DECODED_VALUES / info.channels;
        is_good = reader->sound_read(sound, decoded, step) == step;
        put(target, place + done * info.channels, decoded, step * info.channels, INT16);
    }
    reader->sound_close(sound);
    return is_good;
}

static int borrow(Reader *reader, uint32_t shard) {
    int32_t none = -1, file = __atomic_load_n(reader->kept + shard, __ATOMIC_ACQUIRE);
    if (file >= 0 || (file = open(reader->paths[shard], O_RDONLY | O_CLOEXEC)) < 0) return file;
    int is_kept = __atomic_sub_fetch(reader->slots, 1, __ATOMIC_RELAXED) >= 0 &&
                  __atomic_compare_exchange_n(reader->kept + shard, &none, file, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    if (!is_kept) __atomic_add_fetch(reader->slots, 1, __ATOMIC_RELAXED);
    return file;
}

static void give_back(Reader *reader, uint32_t shard, int file) {
    if (file >= 0 && file != __atomic_load_n(reader->kept + shard, __ATOMIC_ACQUIRE)) close(file);
}

void close_shards(Reader *reader, int64_t shards) {
    for (int64_t shard = 0; shard < shards; shard++) {
        if (reader->kept[shard] < 0) continue;
        close(reader->kept[shard]);
        __atomic_add_fetch(reader->slots, 1, __ATOMIC_RELAXED);
    }
}

static off_t file_offset(uint64_t logical) { return logical + PAGE_HEADER * (logical / PAGE_DATA + 1); }

/* The end of the extents from `first` that one read can fetch, and the bytes of that read. */
static const Extent *end_of_run(const Extent *first, const Extent *end, uint64_t *size) {
    const Extent *next = first + 1;
    for (*size = first->size; next < end && next->shard == first->shard; next++) {
        uint64_t at = next->offset - first->offset;
        if (at > *size + CHUNK_GAP || next->size > RUN_BYTES || at + next->size > RUN_BYTES) break;
        if (at + next->size > *size) *size = at + next->size;
    }
    return next;
}

/* When the page cache lacks one run it will lack others, so the disk is told of them all. */
static void announce(Reader *reader, const Extent *extent, const Extent *end) {
#ifdef POSIX_FADV_WILLNEED
    for (uint64_t size; extent < end;) {
        const Extent *next = end_of_run(extent, end, &size);
        int file = borrow(reader, extent->shard);
        off_t start = file_offset(extent->offset);
        if (file >= 0) posix_fadvise(file, start, file_offset(extent->offset + size) - start, POSIX_FADV_WILLNEED);
        give_back(reader, extent->shard, file);
        extent = next;
    }
#endif
}

static int fetch(Reader *reader, const Extent *extent, const Extent *end, uint64_t size, char *to, int *is_announced) {
    struct iovec parts[2 * (MOST_BYTES / PAGE_DATA + 2)];
    char header[PAGE_HEADER];
    int count = 0, file = borrow(reader, extent->shard);
    ssize_t total = 0, got = -1;
    for (uint64_t done = 0, step; done < size; done += step) {
        step = PAGE_DATA - (extent->offset + done) % PAGE_DATA;
        if (step > size - done) step = size - done;
        if (done) parts[count++] = (struct iovec){header, PAGE_HEADER};
        parts[count++] = (struct iovec){to + done, step};
        total += step + (done ? PAGE_HEADER : 0);
    }
#ifdef RWF_NOWAIT
    if (file >= 0 && !*is_announced && (got = preadv2(file, parts, count, file_offset(extent->offset), RWF_NOWAIT)) != total) {
        if (got >= 0 || errno == EAGAIN) announce(reader, extent, end);
        *is_announced = 1;
    }
#endif
    if (file >= 0 && got != total) got = preadv(file, parts, count, file_offset(extent->offset));
    give_back(reader, extent->shard, file);
    return got == total;
}

/* Extents come in the order of their places in the target. */
int read_rows(Reader *reader, int64_t shards, const Extent *extent, int64_t count, const int32_t *encodings,
              const Target *target) {
    const Extent *end = extent + count, *run = extent, *run_end = extent;
    uint64_t capacity = RUN_BYTES, size;
    int64_t filled = 0, width = target->width;
    int is_announced = 0;
    for (const Extent *each = extent; each < end; each++) { /* a damaged table must not lead outside any memory */
        if (each->shard >= shards || each->size > MOST_BYTES || each->offset >> 60 || each->start < 0 ||
            each->start >> 40 || each->count < 0 || each->count > target->frames || each->span < 0 || each->span >= target->rows)
            return 0;
        if (each->size > capacity) capacity = each->size;
    }
    char *scratch = malloc(capacity + 8);
    for (; scratch && extent < end; extent++) {
        int encoding = encodings[extent->span];
        int64_t first = extent->done, place = (extent->span * target->frames + first) * width;
        int64_t frame_bytes = width * (encoding == FLOAT32 ? 4 : 2);
        if (first < 0 || first + extent->count > target->frames || place < filled) break;
        if (encoding < FILE_ || encoding > (target->is_int16 ? INT16 : FLOAT16)) break;
        if (encoding != FILE_ && (uint64_t)((extent->start + extent->count) * frame_bytes) > extent->size) break;
        if (extent == run_end) {
            run_end = end_of_run(run = extent, end, &size);
            if (!fetch(reader, run, end, size, scratch, &is_announced)) break;
        }
        const char *bytes = scratch + (extent->offset - run->offset);
        int is_checked = extent > run && extent->offset == extent[-1].offset && extent->size == extent[-1].size;
        if (!is_checked && reader->checksum(bytes, extent->size) != extent->checksum) break;
        pad(target, filled, place);
        if (encoding != FILE_) put(target, place, bytes + extent->start * frame_bytes, extent->count * width, encoding);
        else if (!reader->sound_open || !put_flac(reader, target, place, bytes, extent)) break;
        filled = place + extent->count * width;
    }
    if (extent == end) pad(target, filled, target->rows * target->frames * width);
#ifdef __SSE2__
    _mm_sfence();
#endif
    free(scratch);
    return extent == end;
}
