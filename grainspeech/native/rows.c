/* Reads, checks, decodes and converts the blocks of a whole batch.
 *
 * It is only a short cut. Whatever it does not know or cannot read makes it return 0, and the caller then takes the
 * ordinary route, which says what is wrong. See `store/native_reader.py`. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "native.h"

enum { PAGE_HEADER = 24, PAGE_DATA = 65536 - PAGE_HEADER, CHUNK_GAP = 64 }; /* framing.py */
enum { RUN_BYTES = 1 << 18, MOST_BYTES = 1 << 24 };

typedef struct { /* stream.EXTENT */
    uint32_t shard, record;
    uint64_t offset, size, checksum;
    int64_t span, start, count, done;
} Extent;
EXPORT_SIZE(Extent);

typedef struct {
    uint64_t (*checksum)(const void *, size_t);
    Sndfile sndfile;
    const char **paths;
    int32_t *kept; /* for each shard, a descriptor that stays open, or -1 */
    int32_t *slots; /* how many more may stay open in the whole process */
} Reader;
EXPORT_SIZE(Reader);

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

EXPORT void close_shards(Reader *reader, int64_t shards) {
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

static int fetch(Reader *reader, const Extent *extent, const Extent *end, uint64_t size, uint8_t *to, int *is_announced) {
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

/* Copies a block out of a stretch of its shard that is in memory, leaving out the headers of the pages. */
static void copy_block(const Extent *extent, const uint8_t *from, uint8_t *to) {
    for (uint64_t done = 0, step; done < extent->size; done += step) {
        step = PAGE_DATA - (extent->offset + done) % PAGE_DATA;
        if (step > extent->size - done) step = extent->size - done;
        memcpy(to + done, from + (file_offset(extent->offset + done) - file_offset(extent->offset)), step);
    }
}

/* Extents come in the order of their places in the target. `fetched` has, for each, the address of its block's first
 * byte in a stretch of the shard that holds all of the block; or NULL if the block is to be read from its file. */
EXPORT int read_fetched_rows(Reader *reader, int64_t shards, const Extent *extent, int64_t count,
                             const int32_t *encodings, const Target *target, const uint8_t *const *fetched) {
    const Extent *start = extent, *end = extent + count, *run = extent, *run_end = extent;
    uint64_t capacity = RUN_BYTES, size;
    int64_t filled = 0, width = target->width;
    int is_announced = 0;
    for (const Extent *each = extent; each < end; each++) { /* a damaged table must not lead outside any memory */
        if (each->shard >= shards || each->size > MOST_BYTES || each->offset >> 60 || each->start < 0 ||
            each->start >> 40 || each->count < 0 || each->count > target->frames || each->span < 0 || each->span >= target->rows)
            return 0;
        if (each->size > capacity) capacity = each->size;
    }
    uint8_t *scratch = malloc(capacity + SLACK);
    for (; scratch && extent < end; extent++) {
        int encoding = encodings[extent->span];
        int64_t first = extent->done, place = (extent->span * target->frames + first) * width;
        int64_t frame_bytes = width * (encoding == FLOAT32 ? 4 : 2);
        if (first < 0 || first + extent->count > target->frames || place < filled) break;
        if (encoding < AUDIO_FILE || encoding > (target->is_int16 ? INT16 : FLOAT16)) break;
        if (encoding != AUDIO_FILE && (uint64_t)((extent->start + extent->count) * frame_bytes) > extent->size) break;
        if (extent == run_end && fetched && fetched[extent - start]) {
            run = extent;
            run_end = extent + 1;
            copy_block(extent, fetched[extent - start], scratch);
        } else if (extent == run_end) {
            run_end = end_of_run(run = extent, end, &size);
            if (!fetch(reader, run, end, size, scratch, &is_announced)) break;
        }
        const uint8_t *bytes = scratch + (extent->offset - run->offset);
        int is_checked = extent > run && extent->offset == extent[-1].offset && extent->size == extent[-1].size;
        if (!is_checked && reader->checksum(bytes, extent->size) != extent->checksum) break;
        pad(target, filled, place);
        Wanted wanted = {bytes, extent->size, extent->start, extent->count, place};
        if (encoding != AUDIO_FILE) put_raw(target, place, bytes + extent->start * frame_bytes, extent->count * width, encoding);
        else if (!put_fastflac(target, &wanted) && !put_with_sndfile(&reader->sndfile, target, &wanted)) break;
        filled = place + extent->count * width;
    }
    if (extent == end) pad(target, filled, target->rows * target->frames * width);
    finish_stores();
    free(scratch);
    return extent == end;
}

/* The same, with every block in a file. */
EXPORT int read_rows(Reader *reader, int64_t shards, const Extent *extent, int64_t count, const int32_t *encodings,
                     const Target *target) {
    return read_fetched_rows(reader, shards, extent, count, encodings, target, NULL);
}
