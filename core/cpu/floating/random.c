/* The random kernel. Each value is made in double from one word of the stream, in order, so that
 * a seed gives Torch7's numbers. Only an integer from a wide range may take more words. */
#include "cpu/generic/block.h"
#include "kernel/generator.h"

static void draw_uniform(rk_generator *generator, double *values, int64_t count) {
    uint32_t words[BLOCK];
    rk_generator_draw(generator, words, count);
    for (int64_t i = 0; i < count; i++) values[i] = words[i] * 0x1p-32;
}

RK_INLINE double radius(double tail) {
    return sqrt(-2 * log(1 - tail));
}

/* Box and Muller: two uniform draws give a point, whose coordinates are two normal ones. */
static void draw_normal(rk_generator *generator, double *values, int64_t count) {
    if (generator->normal_pending) {
        *values++ = radius(generator->normal_tail) * sin(2 * M_PI * generator->normal_angle);
        count--;
    }
    const int64_t pairs = rk_ceil_div(count, 2);
    double drawn[BLOCK], length[BLOCK / 2], cosine[BLOCK / 2], sine[BLOCK / 2];
    draw_uniform(generator, drawn, 2 * pairs);
    /* Separate loops, or the compiler joins sine and cosine into one call that does not
     * vectorise. */
    for (int64_t i = 0; i < pairs; i++) length[i] = radius(drawn[2 * i + 1]);
    for (int64_t i = 0; i < pairs; i++) cosine[i] = cos(2 * M_PI * drawn[2 * i]);
    for (int64_t i = 0; i < pairs; i++) sine[i] = sin(2 * M_PI * drawn[2 * i]);
    for (int64_t i = 0; i < count / 2; i++) {
        values[2 * i] = length[i] * cosine[i];
        values[2 * i + 1] = length[i] * sine[i];
    }
    generator->normal_pending = count % 2 == 1;
    if (!generator->normal_pending) return;
    values[count - 1] = length[pairs - 1] * cosine[pairs - 1];
    generator->normal_angle = drawn[count - 1];
    generator->normal_tail = drawn[count];
}

/* The largest value of the element type below `high`, which rounding could otherwise reach. */
static double just_below(double low, double high) {
    return low < high ? cmax(nextafter((element)high, (element)low), (element)low) : INFINITY;
}

static void draw(const rk_random_args *args, double *v, int64_t count) {
    const double a = args->a, b = args->b;
    if (args->distribution == RK_INTEGERS && b > RK_MODULO_LIMIT) {
        const uint64_t choices = b < 0x1p64 ? (uint64_t)b : UINT64_MAX;
        for (int64_t i = 0; i < count; i++)
            v[i] = a + (double)rk_generator_below(args->generator, choices);
        return;
    }
    if (args->distribution == RK_NORMAL || args->distribution == RK_LOG_NORMAL)
        draw_normal(args->generator, v, count);
    else
        draw_uniform(args->generator, v, count);
#define EACH(value)                                                                                \
    for (int64_t i = 0; i < count; i++) v[i] = (value);                                            \
    break
    switch (args->distribution) {
    case RK_UNIFORM: {
        const double top = just_below(a, b);
        for (int64_t i = 0; i < count; i++) v[i] = v[i] * (b - a) + a;
        EACH(v[i] > top ? top : v[i]);
    }
    case RK_NORMAL: EACH(v[i] * b + a);
    case RK_LOG_NORMAL: EACH(exp(v[i] * b + a));
    case RK_BERNOULLI: EACH(((v[i] <= a) & (a > 0)) ? b : 0);
    case RK_INTEGERS: EACH(a + (double)((int64_t)(v[i] * 0x1p32) % rk_truncate(b)));
    case RK_EXPONENTIAL: EACH(-log(1 - v[i]) / a);
    case RK_CAUCHY: EACH(a + b * tan(M_PI * (v[i] - 0.5)));
    case RK_GEOMETRIC: EACH(floor(log(1 - v[i]) / log(a)) + 1);
    }
}

static rk_status fill_randomly(const rk_task *task) {
    const int64_t total = rk_count(task->out[0]);
    for (int64_t done = 0; done < total; done += BLOCK) {
        const int64_t count = rk_min(BLOCK, total - done);
        double drawn[BLOCK];
        element values[BLOCK];
        draw(task->args, drawn, count);
        for (int64_t i = 0; i < count; i++) values[i] = (element)drawn[i];
        store_block(task->out[0], (run){done, 1, count}, values);
    }
    return RK_OK;
}

/* The C library has taken the name `random`. */
RK_AT_LOAD void register_random(void) {
    rk_cpu_register(rk_kernel_random, ELEMENT_TYPE, RK_ISA, fill_randomly);
}
