/* What the C files share. Each exported function works on a whole batch or block, and needs no GIL.
 *
 * The library is built twice on x86-64, with and without AVX2. Under every use of intrinsics lies plain C, or
 * the compiler's portable vectors. That is what aarch64 runs, and -DPORTABLE chooses it on x86-64 too. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SSE2__) && !defined(PORTABLE)
#define HAS_SSE2
#include <immintrin.h>
#endif
#if defined(__AVX2__) && !defined(PORTABLE)
#define HAS_AVX2
#endif

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
/* Every struct that Python hands over exports its size, which `library.py` compares with that in `structs.py`. The
 * symbol is weak, since a header's structs are seen by several files. */
#define EXPORT_SIZE(type) EXPORT __attribute__((weak)) const int64_t size_of_##type = sizeof(type)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { AUDIO_FILE = 1, INT16 = 2, FLOAT32 = 3, FLOAT16 = 4 }; /* layout.Encoding */
enum { SLACK = 64 }; /* readable bytes after a block, so that a load need not stop at its end */

/* (rows, frames, width) that blocks are read into. */
typedef struct {
    void *memory;
    int64_t rows, frames, width;
    int32_t is_int16; /* otherwise float32 */
    int32_t is_read_next; /* by the CPU, so that it should stay in the cache */
    float int16_step, fill;
} Target;
EXPORT_SIZE(Target);

/* Frames `start` to `start + count` of an audio file in memory, and the place in a target for their first value. */
typedef struct {
    const uint8_t *bytes;
    int64_t size, start, count, place;
} Wanted;
EXPORT_SIZE(Wanted);

/* samples.c */
void put_raw(const Target *target, int64_t place, const void *from, int64_t count, int encoding);
void put_integers(const Target *target, int64_t place, const int32_t *from, int64_t count, int bits);
void pad(const Target *target, int64_t begin, int64_t end);
void finish_stores(void);

/* sndfile.c. The functions are those of the libsndfile that soundfile has loaded. */
typedef struct {
    int64_t frames;
    int rate, channels, format, sections, seekable;
} SoundInfo;

typedef struct {
    void *(*open_virtual)(void *, int, SoundInfo *, void *);
    int64_t (*seek)(void *, int64_t, int);
    int64_t (*read_short)(void *, int16_t *, int64_t);
    int64_t (*read_float)(void *, float *, int64_t);
    int (*close)(void *);
} Sndfile;

int put_with_sndfile(const Sndfile *sndfile, const Target *target, const Wanted *wanted);

/* fastflac_decode.c */
EXPORT int put_fastflac(const Target *target, const Wanted *wanted);
