/* Stockham's FFT: each pass splits the transforms that are left by one factor, and no reordering is needed. */
#include "fft.h"

typedef struct {
    const Complex *from;
    Complex *to;
    int64_t size; /* of the transforms that are left after it */
    int64_t count; /* of the transforms before it, whose values are interleaved */
    const Root *roots;
    int64_t root_step; /* to the next root of those transforms */
} Pass;

static void split_by_4(Pass pass) {
    int64_t count = pass.count, quarter = pass.size * count;
    for (int64_t k = 0; k < pass.size; k++) {
        Root first = pass.roots[k * pass.root_step], second = pass.roots[2 * k * pass.root_step];
        Root third = pass.roots[3 * k * pass.root_step];
        const Complex *from = pass.from + k * count;
        Complex *to = pass.to + 4 * k * count;
        for (int64_t i = 0; i < count; i++) {
            const Complex *a = from + i, *b = a + quarter, *c = b + quarter, *d = c + quarter;
            Complex even_sum = {a->re + c->re, a->im + c->im}, even_gap = {a->re - c->re, a->im - c->im};
            Complex odd_sum = {b->re + d->re, b->im + d->im}, odd_gap = {b->re - d->re, b->im - d->im};
            to[i] = (Complex){even_sum.re + odd_sum.re, even_sum.im + odd_sum.im};
            to[i + count] = turned(&(Complex){even_gap.re + odd_gap.im, even_gap.im - odd_gap.re}, first);
            to[i + 2 * count] = turned(&(Complex){even_sum.re - odd_sum.re, even_sum.im - odd_sum.im}, second);
            to[i + 3 * count] = turned(&(Complex){even_gap.re - odd_gap.im, even_gap.im + odd_gap.re}, third);
        }
    }
}

INLINE void split_by(Pass pass, const int64_t factor) {
    int64_t count = pass.count, part = pass.size * count, root_step = pass.size * pass.root_step;
    for (int64_t k = 0; k < pass.size; k++)
        for (int64_t i = 0; i < count; i++) {
            const Complex *from = pass.from + k * count + i;
#pragma GCC unroll 5
            for (int64_t output = 0; output < factor; output++) {
                Complex sum = *from;
#pragma GCC unroll 5
                for (int64_t input = 1; input < factor; input++) {
                    Complex term = output ? turned(from + input * part, pass.roots[input * output % factor * root_step]) : from[input * part];
                    sum.re += term.re, sum.im += term.im;
                }
                pass.to[(factor * k + output) * count + i] = turned(&sum, pass.roots[output * k * pass.root_step]);
            }
        }
}

Complex *fft(Complex *values, Complex *spare, int64_t size, const Root *roots, int64_t root_step) {
    for (int64_t count = 1, factor; size > 1; count *= factor) {
        for (factor = size % 4 ? 2 : 4; size % factor;) factor++;
        Pass pass = {values, spare, size /= factor, count, roots, root_step * count};
        if (factor == 4) split_by_4(pass);
        else if (factor == 2) split_by(pass, 2); /* so that the usual factors are compiled for their values */
        else if (factor == 5) split_by(pass, 5);
        else split_by(pass, factor);
        spare = values, values = pass.to;
    }
    return values;
}
