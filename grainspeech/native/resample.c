/* Resamples rows of a batch: with soxr for a change of rate, and with a short filter for a change of speed. */
#include "signals.h"

/* Those of the soxr package, whose version `library.py` checks. With no other specs, it takes interleaved float32. */
typedef struct {
    double precision, phase_response, passband_end, stopband_begin;
    void *reserved;
    unsigned long flags;
} SoxrQuality;
EXPORT_SIZE(SoxrQuality);

typedef struct {
    const char *(*oneshot)(double, double, unsigned, const void *, size_t, size_t *, void *, size_t, size_t *,
                           const void *, const SoxrQuality *, const void *);
    SoxrQuality (*quality_spec)(unsigned long, unsigned long);
} Soxr;
EXPORT_SIZE(Soxr);

enum { SOXR_HQ = 4 };

static void clip_to_source(const float *source, int64_t source_count, float *made, int64_t count) {
    float peak = peak_of(source, source_count), limit = MAX(peak, 1);
    for (int64_t i = 0; i < count; i++) {
        float sample = made[i] < -limit ? -limit : made[i];
        made[i] = sample > limit ? limit : sample;
    }
}

/* Fills the rows of `to`, with zeros after their lengths. They may be those of `from`. */
EXPORT int resample_rows(const Soxr *soxr, const Rows *from, const double *source_rates, const Rows *to,
                         const double *rates, int clip) {
    int64_t channels = from->channels, room = to->width * channels;
    float *made = malloc(MAX(room, 1) * sizeof *made);
    SoxrQuality quality = soxr->quality_spec(SOXR_HQ, 0);
    int is_good = made != NULL;
    for (int64_t n = 0; is_good && n < from->count; n++) {
        size_t done = 0;
        if (from->lengths[n])
            is_good = !soxr->oneshot(source_rates[n], rates[n], channels, row_at(from, n), from->lengths[n], NULL, made,
                                     to->lengths[n], &done, NULL, &quality, NULL);
        if (clip) clip_to_source(row_at(from, n), from->lengths[n] * channels, made, done * channels);
        memcpy(row_at(to, n), made, done * channels * sizeof *made);
        memset(row_at(to, n) + done * channels, 0, (room - done * channels) * sizeof *made);
    }
    free(made);
    return is_good;
}

/* Output `i` is the source from `i * step / phases` on, weighed by row `i * step % phases`. */
typedef struct {
    const float *weights; /* (phases, taps) */
    int64_t phases, step, taps; /* a multiple of `LANES` */
} Polyphase;
EXPORT_SIZE(Polyphase);

INLINE void add_lanes(const Lanes *sums, float *totals) {
#ifdef HAS_AVX2
    __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(sums[4], sums[5]), _mm256_hadd_ps(sums[6], sums[7]));
    _mm256_storeu_ps(totals, _mm256_blend_ps(low, high, 0xF0) + _mm256_permute2f128_ps(low, high, 0x21));
#else
    for (int i = 0; i < LANES; i++)
        totals[i] = ((sums[i][0] + sums[i][4]) + (sums[i][1] + sums[i][5])) + ((sums[i][2] + sums[i][6]) + (sums[i][3] + sums[i][7]));
#endif
}

/* It works out whole groups of `LANES`, so the source must reach that far. */
INLINE void filter_row(const Polyphase *filter, const int64_t taps, const float *source, int64_t phase, float *to,
                       int64_t count, int64_t stride) {
    int64_t phases = filter->phases, whole = filter->step / phases, rest = filter->step % phases;
    for (int64_t first = 0; first < count; first += LANES) {
        Lanes sums[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES; i++) {
            const float *weights = filter->weights + phase * taps;
            Lanes sum = *(const Lanes *)source * *(const Lanes *)weights;
            for (int64_t tap = LANES; tap < taps; tap += LANES) sum += *(const Lanes *)(source + tap) * *(const Lanes *)(weights + tap);
            sums[i] = sum;
            int64_t carry = (phase += rest) >= phases;
            phase -= phases & -carry, source += whole + carry;
        }
        float totals[LANES];
        add_lanes(sums, totals);
        if (stride == 1 && first + LANES <= count) memcpy(to + first, totals, sizeof totals);
        else for (int64_t i = 0; i < MIN(LANES, count - first); i++) to[(first + i) * stride] = totals[i];
    }
}

/* From mono rows into one channel of `to`. Row `n` starts at `phases[n]`, and goes to `places[n]`. */
EXPORT void filter_rows(const Polyphase *filter, const Rows *from, const int64_t *phases, const Rows *to,
                        const int64_t *places, int64_t channel) {
    for (int64_t n = 0; n < from->count; n++) {
        float *row = row_at(to, n) + places[n] * to->channels + channel;
        if (filter->taps == 32) filter_row(filter, 32, row_at(from, n), phases[n], row, to->lengths[n], to->channels);
        else filter_row(filter, filter->taps, row_at(from, n), phases[n], row, to->lengths[n], to->channels);
    }
}
