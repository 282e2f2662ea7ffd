/* Levels, gains and added noise, on some rows of a batch. See `audio/kernels.py`. */
#include "signals.h"

enum { SUMMED = 1 << 11 }; /* values that are summed as floats, before the sum goes on as a double */

/* A row's result does not depend on the batch's width. */
static void sum_mono(const float *row, int64_t length, double *sum, double *squares) {
    int64_t i = 0;
    while (i + 32 <= length) {
        Lanes sums[4] = {0}, products[4] = {0};
        for (int64_t stop = MIN(i + SUMMED, length); i + 32 <= stop; i += 32)
            for (int part = 0; part < 4; part++) {
                Lanes values = *(const Lanes *)(row + i + LANES * part);
                sums[part] += values, products[part] += values * values;
            }
        Lanes total = sums[0] + sums[1] + sums[2] + sums[3], squared = products[0] + products[1] + products[2] + products[3];
        for (int lane = 0; lane < LANES; lane++) *sum += total[lane], *squares += squared[lane];
    }
    for (; i < length; i++) *sum += row[i], *squares += (double)row[i] * row[i];
}

/* Adds to `sums` and `squares`, which are (rows, channels). */
EXPORT void sum_rows(const Rows *rows, double *sums, double *squares) {
    int64_t channels = rows->channels;
    for (int64_t n = 0; n < rows->count; n++, sums += channels, squares += channels) {
        const float *row = row_at(rows, n);
        if (channels == 1) sum_mono(row, rows->lengths[n], sums, squares);
        else for (int64_t i = 0; i < rows->lengths[n]; i++, row += channels)
            for (int64_t channel = 0; channel < channels; channel++)
                sums[channel] += row[channel], squares[channel] += (double)row[channel] * row[channel];
    }
}

static void scale(float *values, int64_t count, float gain) {
    for (int64_t i = 0; gain != 1 && i < count; i++) values[i] *= gain;
}

/* Subtracts and then multiplies. Both are (rows, channels). */
EXPORT void rescale_rows(const Rows *rows, const float *offsets, const float *gains) {
    int64_t channels = rows->channels;
    for (int64_t n = 0; n < rows->count; n++)
        for (int64_t channel = 0; channel < channels; channel++) {
            float *row = row_at(rows, n) + channel, offset = *offsets++, gain = *gains++;
            if (channels == 1) for (int64_t i = 0; i < rows->lengths[n]; i++) row[i] = (row[i] - offset) * gain;
            else for (int64_t i = 0; i < rows->lengths[n]; i++) row[i * channels] = (row[i * channels] - offset) * gain;
        }
}

/* Each row times its gain, plus `counts` frames of `sounds` from `starts`, times their gain, at `places`. */
EXPORT void mix_rows(const Rows *rows, const float *gains, const float *sounds, const int64_t *starts,
                     const int64_t *counts, const int64_t *places, const float *sound_gains) {
    int64_t channels = rows->channels;
    for (int64_t n = 0; n < rows->count; n++) {
        int64_t before = places[n] * channels, count = counts[n] * channels;
        float *restrict row = row_at(rows, n), gain = gains[n], sound_gain = sound_gains[n];
        const float *restrict sound = sounds + starts[n] * channels;
        scale(row, before, gain);
        for (int64_t i = 0; i < count; i++) row[before + i] = row[before + i] * gain + sound[i] * sound_gain;
        scale(row + before + count, rows->lengths[n] * channels - before - count, gain);
    }
}
