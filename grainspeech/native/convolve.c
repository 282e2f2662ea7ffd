/* Convolves rows of a batch with their own responses.
 *
 * Signal and response are both cut into blocks, so the FFTs fit the cache however long either is. The lanes of an FFT
 * are consecutive blocks. A response is real, so the real and imaginary parts carry the two halves of a signal.
 *
 *     signal   | 0 | 1 | ... | 7 | 8 | ... | 15 ||  0' | 1' | ... | 7' | 8' | ... | 15' |    blocks of `BLOCK` samples
 *              '---- group ----'                 '------ group ------'
 *               real parts of the                 imaginary parts of
 *               first FFT's lanes                 the same lanes
 *
 * A block is padded with zeros to `SIZE`, so what it becomes is two blocks long, and overlaps the next:
 *
 *     lane 0   |===|===|
 *     lane 1       |===|===|        `add_blocks` sums them into the result
 *     lane 2           |===|===|
 */
#include "fft.h"

enum { BLOCK = 1024, SIZE = 2 * BLOCK, GROUP = LANES * BLOCK }; /* `kernels.py` gives the roots of `SIZE` */

typedef struct {
    const Root *roots;
    Complex *values, *spare; /* `SIZE` each */
    int64_t parts; /* blocks of the response, rounded up to whole groups */
    float *response, *history; /* for each frequency, real and then imaginary parts: `parts`, and `parts + LANES` */
} Work;

static int64_t groups_in(int64_t samples) { return (samples + GROUP - 1) / GROUP; }

/* The spectra of a group of blocks from each of two signals, padded with zeros. */
static const Complex *spectra_of(const Work *work, const float *real, const float *imaginary) {
    memset(work->values, 0, SIZE * sizeof(Complex));
    for (int t = 0; t < BLOCK; t += LANES) {
        transpose(real + t, BLOCK, (float *)&work->values[t].re, 2 * LANES);
        if (imaginary) transpose(imaginary + t, BLOCK, (float *)&work->values[t].im, 2 * LANES);
    }
    return fft(work->values, work->spare, SIZE, work->roots, 1);
}

/* Keeps the spectra of the response's blocks, scaled for the inverse FFT, and clears the history. */
static void set_response(const Work *work, const float *response) {
    for (int64_t first = 0; first < work->parts; first += LANES) {
        const Complex *spectra = spectra_of(work, response + first * BLOCK, NULL);
        for (int k = 0; k < SIZE; k++) {
            float *to = work->response + 2 * k * work->parts + first;
            *(Lanes *)to = spectra[k].re / SIZE, *(Lanes *)(to + work->parts) = spectra[k].im / SIZE;
        }
    }
    memset(work->history, 0, 2 * SIZE * (work->parts + LANES) * sizeof(float));
}

/* Moves the history on by a group, and puts these spectra at its end. */
static void remember(const Work *work, const Complex *spectra) {
    int64_t held = work->parts + LANES;
    for (int k = 0; k < SIZE; k++) {
        Lanes *real = (Lanes *)(work->history + 2 * k * held), *imaginary = real + held / LANES;
        for (int64_t i = 0; i < work->parts / LANES; i++) real[i] = real[i + 1], imaginary[i] = imaginary[i + 1];
        real[work->parts / LANES] = spectra[k].re, imaginary[work->parts / LANES] = spectra[k].im;
    }
}

/* What the latest blocks become. At each frequency, block `b` of the result is the sum over `part` of block `b - part` of
 * the signal times block `part` of the response. Consecutive blocks lie side by side, so one load serves all lanes:
 *
 *     history   ... 5  6  7 | 8  9 10 11 12 13 14 15 |    `latest` points at block 8
 *     part 0                [ 8  9 10 11 12 13 14 15 ]    times response[0]
 *     part 1             [ 7  8  9 10 11 12 13 14 ]       times response[1]
 *     part 2          [ 6  7  8  9 10 11 12 13 ]          times response[2]
 *
 * The inverse FFT is the FFT with the two parts swapped, and they are left swapped. */
static const Complex *respond(const Work *work, int64_t used_parts) {
    int64_t parts = work->parts, held = parts + LANES;
    for (int k = 0; k < SIZE; k++) {
        const float *latest = work->history + 2 * k * held + parts, *response = work->response + 2 * k * parts;
        Complex by_real = {0}, by_imaginary = {0};
        for (int64_t part = 0; part < used_parts; part++) {
            Complex block = {*(const Lanes *)(latest - part), *(const Lanes *)(latest + held - part)};
            by_real.re += block.re * response[part], by_real.im += block.im * response[part];
            by_imaginary.re += block.re * response[parts + part], by_imaginary.im += block.im * response[parts + part];
        }
        work->values[k] = (Complex){by_real.im + by_imaginary.re, by_real.re - by_imaginary.im};
    }
    return fft(work->values, work->spare, SIZE, work->roots, 1);
}

/* Adds the `SIZE` samples of each lane to `to`, each lane a block later than the one before. */
static void add_blocks(const Lanes *made, float *to) {
    for (int t = 0; t < SIZE; t += LANES) {
        Lanes blocks[LANES];
        transpose((const float *)(made + 2 * t), 2 * LANES, (float *)blocks, LANES);
        for (int block = 0; block < LANES; block++) *(Lanes *)(to + block * BLOCK + t) += blocks[block];
    }
}

static void copy_channel(float *to, int64_t room, const float *from, int64_t count, int64_t stride) {
    if (stride == 1) memcpy(to, from, count * sizeof *to);
    else for (int64_t i = 0; i < count; i++) to[i] = from[i * stride];
    memset(to + count, 0, (room - count) * sizeof *to);
}

/* One channel, in place. Gives the peak of the whole convolution, or -1 without memory. */
static float convolve(float *signal, int64_t length, const float *response, int64_t taps, int64_t stride, int64_t delay,
                      const Root *roots) {
    int64_t half = groups_in((length + 1) / 2) * GROUP, parts = groups_in(taps) * LANES;
    int64_t reach = groups_in(MIN(half, length) + taps + BLOCK) * GROUP, room = half + reach + GROUP;
    int64_t spectra = 2 * SIZE * (2 * parts + LANES);
    Complex *memory = aligned_alloc(sizeof *memory, 2 * SIZE * sizeof *memory + (spectra + 2 * room) * sizeof(float));
    if (!memory) return -1;
    float *floats = (float *)(memory + 2 * SIZE), *dry = floats + spectra, *wet = dry + room;
    Work work = {roots, memory, memory + SIZE, parts, floats, floats + 2 * SIZE * parts};

    copy_channel(dry, parts * BLOCK, response, taps, stride);
    set_response(&work, dry);
    copy_channel(dry, 2 * half, signal, length, stride);
    memset(wet, 0, room * sizeof *wet);
    for (int64_t first = 0; first < MIN(half, length) + taps; first += GROUP) {
        if (first < half) remember(&work, spectra_of(&work, dry + first, dry + half + first));
        else remember(&work, memset(work.values, 0, SIZE * sizeof(Complex)));
        const Complex *made = respond(&work, (taps + BLOCK - 1) / BLOCK);
        add_blocks(&made->im, wet + first), add_blocks(&made->re, wet + half + first);
    }
    if (stride == 1) memcpy(signal, wet + delay, length * sizeof *wet);
    else for (int64_t i = 0; i < length; i++) signal[i * stride] = wet[delay + i];
    float peak = peak_of(wet, length + taps - 1);
    free(memory);
    return peak;
}

/* Row `n` is convolved with `taps[n]` frames of `responses` from `starts[n]`, and keeps its length, from its delay on.
 * `peaks` is (rows, 2) and starts as zeros: those of what is kept, and of the whole convolution. */
EXPORT int convolve_rows(const Rows *rows, const float *responses, const int64_t *starts, const int64_t *taps,
                         const int64_t *delays, const Root *roots, float *peaks) {
    int64_t channels = rows->channels;
    for (int64_t n = 0; n < rows->count; n++, peaks += 2) {
        for (int64_t channel = 0; channel < channels; channel++) {
            const float *response = responses + starts[n] * channels + channel;
            float peak = convolve(row_at(rows, n) + channel, rows->lengths[n], response, taps[n], channels, delays[n], roots);
            if (peak < 0) return 0;
            peaks[1] = MAX(peaks[1], peak);
        }
        peaks[0] = peak_of(row_at(rows, n), rows->lengths[n] * channels);
    }
    return 1;
}
