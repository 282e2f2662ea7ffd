/* A complex FFT of any size, of `LANES` signals at once. */
#pragma once
#include "signals.h"

typedef struct {
    Lanes re, im;
} Complex;

typedef struct {
    float re, im;
} Root;

INLINE Complex turned(const Complex *value, Root root) {
    return (Complex){value->re * root.re - value->im * root.im, value->re * root.im + value->im * root.re};
}

/* `roots[k * root_step]` is exp(-2 pi i k / size). The result is in `values` or in `spare`, whichever is returned. */
Complex *fft(Complex *values, Complex *spare, int64_t size, const Root *roots, int64_t root_step);
