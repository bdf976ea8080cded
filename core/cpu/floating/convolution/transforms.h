/* The transforms of Winograd's minimal filtering (Lavin and Gray, 2016), on vectors of channels.
 *
 * Along one dimension, 6 inputs d and a window g of r taps give 7 - r outputs
 *     y = E' (s * E g * B d),
 * where * multiplies point by point, E evaluates a polynomial at 0, a, -a, b, -b and infinity, and
 * B and the scales s interpolate. Likewise the window's gradient is E' (s * E dy * B d), and that
 * of the inputs B' (s * E g * E dy). In two dimensions that is 36 products in place of 144 for a
 * 3x3 window, or 100 for a 5x5 one.
 *
 * Points near 1 whose product is near 1 round several times less than the usual 1 and 2. */
#ifndef RK_CPU_FLOATING_CONVOLUTION_TRANSFORMS_H
#define RK_CPU_FLOATING_CONVOLUTION_TRANSFORMS_H

#include "cpu/generic/vector.h"

enum { SIDE = 6, POINTS = SIDE * SIDE };

#define POINT_A ((element)0.625)
#define POINT_B ((element)1.5)

RK_INLINE element point_scale(int point) {
    const double aa = POINT_A * POINT_A, bb = POINT_B * POINT_B;
    if (point == 0) return 1 / (aa * bb);
    if (point == SIDE - 1) return 1;
    return point <= 2 ? 1 / (2 * aa * (aa - bb)) : 1 / (2 * bb * (bb - aa));
}

/* Each of these works in place on a line of SIDE vectors, of which `terms` are the
 * coefficients of a polynomial. */
typedef enum transform {
    INTERPOLATE,
    EVALUATE,
    INTERPOLATE_TRANSPOSED,
    EVALUATE_TRANSPOSED
} transform;

RK_INLINE void interpolate(vector *v) {
    const element aa = POINT_A * POINT_A, bb = POINT_B * POINT_B;
    const vector even_a = v[4] - bb * v[2], odd_a = v[3] - bb * v[1];
    const vector even_b = v[4] - aa * v[2], odd_b = v[3] - aa * v[1];
    v[0] = v[4] - (aa + bb) * v[2] + aa * bb * v[0];
    v[5] = v[5] - (aa + bb) * v[3] + aa * bb * v[1];
    v[1] = even_a + POINT_A * odd_a, v[2] = even_a - POINT_A * odd_a;
    v[3] = even_b + POINT_B * odd_b, v[4] = even_b - POINT_B * odd_b;
}

RK_INLINE void interpolate_transposed(vector *v) {
    const element aa = POINT_A * POINT_A, bb = POINT_B * POINT_B;
    const vector even_a = v[1] + v[2], odd_a = POINT_A * (v[1] - v[2]);
    const vector even_b = v[3] + v[4], odd_b = POINT_B * (v[3] - v[4]);
    v[1] = aa * bb * v[5] - bb * odd_a - aa * odd_b;
    v[2] = -(aa + bb) * v[0] - bb * even_a - aa * even_b;
    v[3] = odd_a + odd_b - (aa + bb) * v[5];
    v[4] = v[0] + even_a + even_b;
    v[0] *= aa * bb;
}

/* The terms from `first` on, two apart, as a polynomial in `square`. */
RK_INLINE vector alternate_terms(const vector *v, int first, int terms, element square) {
    int i = terms - 1 - (terms - 1 - first) % 2;
    vector sum = v[i];
    UNROLLED for (i -= 2; i >= 0; i -= 2) sum = v[i] + square * sum;
    return sum;
}

RK_INLINE void evaluate_at_points(vector *v, int terms) {
    const element aa = POINT_A * POINT_A, bb = POINT_B * POINT_B;
    const vector even_a = alternate_terms(v, 0, terms, aa),
                 odd_a = alternate_terms(v, 1, terms, aa);
    const vector even_b = alternate_terms(v, 0, terms, bb),
                 odd_b = alternate_terms(v, 1, terms, bb);
    v[5] = v[terms - 1];
    v[1] = even_a + POINT_A * odd_a, v[2] = even_a - POINT_A * odd_a;
    v[3] = even_b + POINT_B * odd_b, v[4] = even_b - POINT_B * odd_b;
}

RK_INLINE void evaluate_transposed(vector *v, int terms) {
    const vector at_a[2] = {v[1] + v[2], v[1] - v[2]}, at_b[2] = {v[3] + v[4], v[3] - v[4]};
    element power_a = 1, power_b = 1;
    v[0] += at_a[0] + at_b[0];
    UNROLLED for (int i = 1; i < terms; i++) {
        power_a *= POINT_A, power_b *= POINT_B;
        const vector sum = i < terms - 1 ? power_a * at_a[i % 2] : v[5] + power_a * at_a[i % 2];
        v[i] = sum + power_b * at_b[i % 2];
    }
}

RK_INLINE vector absolute(vector values) {
    return (vector)((int_vector)values & ~(int_vector)splat(-0.0F));
}

/* A square of vectors. */
typedef struct square_view {
    vector *first;
    int64_t row, column;
} square_view;

RK_INLINE vector transform_lines(transform kind, int terms, square_view to, square_view from,
                                 int lines, bool adds) {
    const int read = kind == EVALUATE ? terms : SIDE;
    const int written = kind == EVALUATE_TRANSPOSED ? terms : SIDE;
    vector magnitude = {0};
    UNROLLED for (int i = 0; i < lines; i++) {
        vector line[SIDE];
        UNROLLED for (int j = 0; j < read; j++) {
            line[j] = from.first[i * from.row + j * from.column];
        }
        vector sum = absolute(line[0]);
        UNROLLED for (int j = 1; j < read; j++) sum += absolute(line[j]);
        magnitude += sum;
        if (kind == INTERPOLATE) interpolate(line);
        if (kind == EVALUATE) evaluate_at_points(line, terms);
        if (kind == INTERPOLATE_TRANSPOSED) interpolate_transposed(line);
        if (kind == EVALUATE_TRANSPOSED) evaluate_transposed(line, terms);
        UNROLLED for (int j = 0; j < written; j++) {
            vector *at = to.first + i * to.row + j * to.column;
            *at = adds ? *at + line[j] : line[j];
        }
    }
    return magnitude;
}

/* Along the rows, and then along the columns. B' adds to what is there, since its squares overlap.
 * Returns the sum of the magnitudes of what it read, which costs nothing unless it is used. */
RK_INLINE vector transform_square(transform kind, int terms, square_view to, square_view from) {
    vector half[POINTS];
    const vector magnitude = transform_lines(kind, terms, (square_view){half, 1, SIDE}, from,
                                             kind == EVALUATE ? terms : SIDE, false);
    transform_lines(kind, terms, (square_view){to.first, to.column, to.row},
                    (square_view){half, SIDE, 1}, kind == EVALUATE_TRANSPOSED ? terms : SIDE,
                    kind == INTERPOLATE_TRANSPOSED);
    return magnitude;
}

#endif
