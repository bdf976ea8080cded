/* The CPU's softmax and class loss against plain loops. */
#include "operands.h"
#include "ops/launch.h"

static const rk_shape shapes[] = {
    {3, {1, 1, 1}},   {3, {300, 10, 1}}, {3, {3, 1001, 1}},
    {3, {2, 5, 131}}, {3, {7, 3, 2}},    {3, {40, 9, 300}},
};

static int64_t place(const rk_shape *shape, int64_t line, int64_t c) {
    return (line / shape->size[2] * shape->size[1] + c) * shape->size[2] + line % shape->size[2];
}

/* Far enough from 0 for a plain exponential to overflow in float. */
static operand any_scores(rk_dtype type, const rk_shape *shape) {
    const operand x = any_operand(type, shape);
    for (int64_t i = 0; i < x.count; i++) x.values[i] = 100 + round(256 * x.values[i]) / 64;
    upload(&x);
    return x;
}

static double log_sum_of(const operand *x, int64_t line) {
    double sum = 0;
    for (int64_t c = 0; c < x->tensor->size[1]; c++)
        sum += exp(x->values[place(&x->tensor->shape, line, c)]);
    return log(sum);
}

static bool softmax_is_right(rk_dtype type, const rk_shape *shape, rk_softmax_args args) {
    OPERAND x = any_scores(type, shape), dx = nan_operand(type, shape);
    OPERAND y = nan_operand(type, shape), dy = any_operand(type, shape);
    for (int64_t line = 0; line < shape->size[0] * shape->size[2]; line++) {
        const double log_sum = log_sum_of(&x, line);
        double sum = 0;
        for (int64_t c = 0; c < shape->size[1]; c++) {
            const int64_t i = place(shape, line, c);
            y.values[i] = args.log ? x.values[i] - log_sum : exp(x.values[i] - log_sum);
            dx.values[i] = args.log ? dy.values[i] : dy.values[i] * y.values[i];
            sum += dx.values[i];
        }
        for (int64_t c = 0; c < shape->size[1]; c++)
            dx.values[place(shape, line, c)] -=
                sum * exp(x.values[place(shape, line, c)] - log_sum);
    }
    const rk_task forward = {type, {y.tensor}, {x.tensor}, &args};
    const rk_task backward = {type, {dx.tensor}, {y.tensor, dy.tensor}, &args};
    return rk_launch(rk_kernel_softmax, &forward) == RK_OK && agrees(&y) &&
           rk_launch(rk_kernel_softmax_grad, &backward) == RK_OK && agrees(&dx);
}

TEST(softmax_and_its_logarithm_along_the_middle_dimension) {
    for (int i = 0; i < 2 * RK_LENGTH(shapes); i++) {
        FOR_EACH_REAL(type) CHECK(softmax_is_right(type, &shapes[i / 2], (rk_softmax_args){i % 2}));
    }
}

TEST(softmax_gives_nothing_to_minus_infinity_and_passes_nan_on) {
    OPERAND x = any_operand(RK_FLOAT, RK_SHAPE(2, 2, 1));
    OPERAND y = any_operand(RK_FLOAT, RK_SHAPE(2, 2, 1));
    memcpy(x.values, (double[]){-INFINITY, 3, 1, NAN}, 4 * sizeof(double));
    memcpy(y.values, (double[]){0, 1, NAN, NAN}, 4 * sizeof(double));
    upload(&x);
    const rk_task task = {RK_FLOAT, {y.tensor}, {x.tensor}, &(rk_softmax_args){false}};
    CHECK_OK(rk_launch(rk_kernel_softmax, &task));
    CHECK(agrees(&y));
}

enum { AVERAGED = 1, WEIGHTED = 2, LOGITS = 4, IGNORED = -100 };

static bool class_loss_is_right(rk_dtype type, const rk_shape *shape, int options) {
    const rk_class_loss_args args = {options & AVERAGED, IGNORED};
    const rk_shape lines = *RK_SHAPE(shape->size[0], shape->size[2]);
    OPERAND x = any_scores(type, shape), dx = nan_operand(type, shape);
    OPERAND target = nan_operand(RK_LONG, &lines), log_sum = nan_operand(type, &lines);
    OPERAND weight = any_scores(type, RK_SHAPE(shape->size[1]));
    OPERAND loss = nan_operand(type, RK_SHAPE(1)), total = nan_operand(type, RK_SHAPE(1));
    for (int64_t line = 0; line < target.count; line++) {
        const int64_t c = any_below(shape->size[1]);
        log_sum.values[line] = options & LOGITS ? log_sum_of(&x, line) : 0;
        target.values[line] = any_below(5) == 0 ? IGNORED : (double)c + 1;
        if (target.values[line] == IGNORED) continue;
        const double factor = options & WEIGHTED ? weight.values[c] : 1;
        *total.values += factor;
        *loss.values += factor * (log_sum.values[line] - x.values[place(shape, line, c)]);
        for (int64_t k = 0; k < shape->size[1] && options & LOGITS; k++)
            dx.values[place(shape, line, k)] =
                factor * exp(x.values[place(shape, line, k)] - log_sum.values[line]);
        dx.values[place(shape, line, c)] -= factor;
    }
    upload(&target);
    const double divisor = args.average && *total.values != 0 ? *total.values : 1;
    *loss.values /= divisor;
    for (int64_t i = 0; i < dx.count; i++) dx.values[i] /= divisor;
    rk_tensor *sums = options & LOGITS ? log_sum.tensor : NULL;
    const rk_tensor *weights = options & WEIGHTED ? weight.tensor : NULL;
    const rk_task forward = {
        type, {loss.tensor, total.tensor, sums}, {x.tensor, target.tensor, weights}, &args};
    const rk_task backward = {
        type, {dx.tensor}, {x.tensor, target.tensor, weights, total.tensor, sums}, &args};
    return rk_launch(rk_kernel_class_loss, &forward) == RK_OK && agrees(&loss) && agrees(&total) &&
           (!sums || agrees(&log_sum)) &&
           rk_launch(rk_kernel_class_loss_grad, &backward) == RK_OK && agrees(&dx);
}

TEST(class_loss_with_every_choice_of_average_weights_and_logits) {
    for (int i = 0; i < 8 * RK_LENGTH(shapes); i++) {
        FOR_EACH_REAL(type) CHECK(class_loss_is_right(type, &shapes[i / 8], i % 8));
    }
}

TEST(class_loss_names_a_target_out_of_range) {
    const rk_class_loss_args args = {true, IGNORED};
    OPERAND x = any_operand(RK_FLOAT, RK_SHAPE(1, 3, 1)),
            dx = any_operand(RK_FLOAT, &x.tensor->shape);
    OPERAND loss = any_operand(RK_FLOAT, RK_SHAPE(1)), total = any_operand(RK_FLOAT, RK_SHAPE(1));
    OPERAND target = any_operand(RK_LONG, RK_SHAPE(1, 1));
    const rk_task forward = {
        RK_FLOAT, {loss.tensor, total.tensor}, {x.tensor, target.tensor}, &args};
    const rk_task backward = {
        RK_FLOAT, {dx.tensor}, {x.tensor, target.tensor, NULL, total.tensor}, &args};
    *target.values = 4;
    upload(&target);
    CHECK_FAILS(rk_launch(rk_kernel_class_loss, &forward), RK_ERROR_RANGE, "target 4");
    *target.values = 0;
    upload(&target);
    CHECK_FAILS(rk_launch(rk_kernel_class_loss_grad, &backward), RK_ERROR_RANGE, "target 0");
}
