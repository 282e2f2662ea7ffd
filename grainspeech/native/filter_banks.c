/* From a signal to its filter banks, `LANES` frames at a time, all within the cache. See `features/filter_banks.py`. */
#include <math.h>

#include "fft.h"

typedef struct {
    int64_t size, hop, points, bins; /* `points` is even */
    int32_t remove_mean, is_magnitude;
    float emphasis;
    const float *window;
    const Root *roots; /* of `points` */
    const int64_t *firsts, *counts; /* of each filter's band */
    const float *weights; /* of all the bands in a row */
} Banks;
EXPORT_SIZE(Banks);

static void load_frames(const Banks *banks, const float *signal, int frames, Lanes *samples) {
    int64_t t = 0;
    for (; frames == LANES && t + LANES <= banks->size; t += LANES) transpose(signal + t, banks->hop, (float *)(samples + t), LANES);
    for (; t < banks->size; t++)
        for (int lane = 0; lane < LANES; lane++) samples[t][lane] = lane < frames ? signal[lane * banks->hop + t] : 0;
    memset(samples + banks->size, 0, (banks->points - banks->size) * sizeof *samples);
}

/* In Kaldi's order: the mean goes, then pre-emphasis, then the window. */
static void prepare(const Banks *banks, Lanes *samples) {
    Lanes mean = {0}, sums[4] = {0};
    if (banks->remove_mean) {
        int64_t t = 0;
        for (; t + 4 <= banks->size; t += 4)
            for (int i = 0; i < 4; i++) sums[i] += samples[t + i];
        for (; t < banks->size; t++) sums[0] += samples[t];
        mean = (sums[0] + sums[1] + sums[2] + sums[3]) / (float)banks->size;
    }
    Lanes before = samples[0] - mean;
    float emphasis = banks->emphasis;
    for (int64_t t = 0, size = banks->size; t < size; t++) {
        Lanes sample = samples[t] - mean;
        samples[t] = (sample - emphasis * before) * banks->window[t];
        before = sample;
    }
}

/* `packed` is the FFT of the even samples plus i times the odd ones. */
static void to_power(const Banks *banks, const Complex *packed, Lanes *power) {
    int64_t half = banks->points / 2;
    for (int64_t k = 0; k <= half / 2; k++) {
        const Complex *low = packed + k, *high = packed + (k ? half - k : 0);
        Complex even = {low->re + high->re, low->im - high->im};
        Complex odd = turned(&(Complex){low->im + high->im, high->re - low->re}, banks->roots[k]);
        Complex sum = {even.re + odd.re, even.im + odd.im}, gap = {even.re - odd.re, even.im - odd.im};
        power[k] = (sum.re * sum.re + sum.im * sum.im) * 0.25f;
        power[half - k] = (gap.re * gap.re + gap.im * gap.im) * 0.25f;
    }
    float *values = (float *)power;
    for (int64_t i = 0; banks->is_magnitude && i < (half + 1) * LANES; i++) values[i] = sqrtf(values[i]);
}

static void apply_filters(const Banks *banks, const Lanes *power, Lanes *energies) {
    const float *weights = banks->weights;
    for (int64_t bin = 0; bin < banks->bins; bin++) {
        Lanes sum = {0};
        for (const Lanes *value = power + banks->firsts[bin], *end = value + banks->counts[bin]; value < end; value++)
            sum += *value * *weights++;
        energies[bin] = sum;
    }
}

static void store_frames(const Banks *banks, const Lanes *energies, int frames, float *to) {
    int64_t bin = 0;
    for (; frames == LANES && bin + LANES <= banks->bins; bin += LANES) transpose((const float *)(energies + bin), LANES, to + bin, banks->bins);
    for (; bin < banks->bins; bin++)
        for (int lane = 0; lane < frames; lane++) to[lane * banks->bins + bin] = energies[bin][lane];
}

/* `to` is (frames, bins), and the signal holds that many whole frames. */
EXPORT int filter_banks(const Banks *banks, const float *signal, int64_t frames, float *to) {
    int64_t points = banks->points;
    Lanes *samples = aligned_alloc(sizeof(Lanes), (2 * points + banks->bins) * sizeof(Lanes));
    if (!samples) return 0;
    Lanes *spare = samples + points, *energies = spare + points;
    for (int64_t first = 0; first < frames; first += LANES) {
        int count = MIN(LANES, frames - first);
        load_frames(banks, signal + first * banks->hop, count, samples);
        prepare(banks, samples);
        Complex *packed = fft((Complex *)samples, (Complex *)spare, points / 2, banks->roots, 2);
        Lanes *power = (Lanes *)packed == samples ? spare : samples;
        to_power(banks, packed, power);
        apply_filters(banks, power, energies);
        store_frames(banks, energies, count, to + first * banks->bins);
    }
    free(samples);
    return 1;
}
