/* The CPU's batch normalisation against a plain loop. */
#include "operands.h"
#include "ops/launch.h"

static int64_t place(const rk_shape *shape, int64_t c, int64_t k) {
    return (k / shape->size[2] * shape->size[1] + c) * shape->size[2] + k % shape->size[2];
}

static bool is_right(rk_dtype type, const rk_shape *shape, bool training, bool affine) {
    const rk_batch_norm_args args = {training, 0.25, 0.01, 0.5};
    const rk_shape *each = RK_SHAPE(shape->size[1]);
    OPERAND x = any_operand(type, shape), dx = nan_operand(type, shape);
    OPERAND y = nan_operand(type, shape), dy = any_operand(type, shape);
    OPERAND mean = nan_operand(type, each), inverse = nan_operand(type, each);
    OPERAND old_mean = any_operand(type, each), old_variance = any_operand(type, each);
    OPERAND weight = any_operand(type, each), dweight = any_operand(type, each);
    OPERAND bias = any_operand(type, each), dbias = any_operand(type, each);
    for (int64_t c = 0; c < mean.count; c++) old_variance.values[c] += 1;
    upload(&old_variance);
    const int64_t count = x.count / mean.count;
    for (int64_t c = 0; c < mean.count; c++) {
        double centre = old_mean.values[c], variance = old_variance.values[c];
        if (training) {
            centre = variance = 0;
            for (int64_t k = 0; k < count; k++) centre += x.values[place(shape, c, k)] / count;
            for (int64_t k = 0; k < count; k++)
                variance += pow(x.values[place(shape, c, k)] - centre, 2) / count;
            old_mean.values[c] += args.momentum * (centre - old_mean.values[c]);
            old_variance.values[c] +=
                args.momentum * (variance * count / (count - 1) - old_variance.values[c]);
        }
        mean.values[c] = centre;
        inverse.values[c] = 1 / sqrt(variance + args.epsilon);
        const double gain = affine ? weight.values[c] : 1, shift = affine ? bias.values[c] : 0;
        double plain = 0, product = 0;
        for (int64_t k = 0; k < count; k++) {
            const int64_t i = place(shape, c, k);
            x.values[i] = (x.values[i] - centre) * inverse.values[c];
            y.values[i] = x.values[i] * gain + shift;
            plain += dy.values[i], product += dy.values[i] * x.values[i];
        }
        for (int64_t k = 0; k < count; k++) {
            const int64_t i = place(shape, c, k);
            const double through_statistics = training * (plain + x.values[i] * product) / count;
            dx.values[i] = (dy.values[i] - through_statistics) * gain * inverse.values[c];
        }
        dweight.values[c] += affine * args.scale * product;
        dbias.values[c] += affine * args.scale * plain;
    }
    const rk_task forward = {
        type,
        {y.tensor, mean.tensor, inverse.tensor, old_mean.tensor, old_variance.tensor},
        {x.tensor, affine ? weight.tensor : NULL, affine ? bias.tensor : NULL},
        &args};
    const rk_task backward = {
        type,
        {dx.tensor, affine ? dweight.tensor : NULL, affine ? dbias.tensor : NULL},
        {x.tensor, dy.tensor, mean.tensor, inverse.tensor, forward.in[1]},
        &args};
    return rk_launch(rk_kernel_batch_norm, &forward) == RK_OK && agrees(&y) && agrees(&mean) &&
           agrees(&inverse) && agrees(&old_mean) && agrees(&old_variance) &&
           rk_launch(rk_kernel_batch_norm_grad, &backward) == RK_OK && agrees(&dx) &&
           agrees(&dweight) && agrees(&dbias);
}

TEST(trains_and_evaluates_with_and_without_parameters) {
    static const rk_shape shapes[] = {
        {3, {2, 1, 1}},    {3, {9, 700, 1}},  {3, {5, 37, 49}}, {3, {3, 70, 9}},
        {3, {1, 3, 1301}}, {3, {4, 5, 1024}}, {3, {6, 7, 64}},
    };
    for (int i = 0; i < 4 * RK_LENGTH(shapes); i++) {
        FOR_EACH_REAL(type) CHECK(is_right(type, &shapes[i / 4], i & 1, i & 2));
    }
}

TEST(finds_a_small_variance_about_a_large_mean) {
    const rk_shape *one = RK_SHAPE(1);
    OPERAND x = any_operand(RK_FLOAT, RK_SHAPE(100, 1, 1000));
    OPERAND y = any_operand(RK_FLOAT, &x.tensor->shape);
    OPERAND mean = any_operand(RK_FLOAT, one), inverse = any_operand(RK_FLOAT, one);
    OPERAND old_mean = any_operand(RK_FLOAT, one), old_variance = any_operand(RK_FLOAT, one);
    for (int64_t i = 0; i < x.count; i++) {
        y.values[i] = i % 2 ? 1 : -1;
        x.values[i] = 1e6 + y.values[i] / 4;
    }
    upload(&x);
    const rk_task task = {
        RK_FLOAT,
        {y.tensor, mean.tensor, inverse.tensor, old_mean.tensor, old_variance.tensor},
        {x.tensor},
        &(rk_batch_norm_args){.training = true}};
    CHECK_OK(rk_launch(rk_kernel_batch_norm, &task));
    CHECK(agrees(&y));
}
