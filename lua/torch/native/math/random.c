/* Generators and distributions. A row's variant is its distribution. */
#include "ops/random.h"
#include "tensor/view.h"
#include "torch/native/module.h"

#include <inttypes.h>
#include <sys/random.h>

static rk_status reseed(rk_generator *generator) {
    uint32_t seed = 0;
    if (getrandom(&seed, sizeof seed, 0) != sizeof seed)
        return rk_fail(RK_ERROR_DEVICE, "the system gives no random bytes: %m");
    rk_generator_seed(generator, seed);
    return RK_OK;
}

static rk_status new_generator(const rkl_args *args) {
    void **place = rkl_push_handle(args->L, &rkl_generator, &rkl_generator);
    rk_generator *generator = NULL;
    RK_TRY(rk_generator_new(&generator, 0));
    *place = generator;
    return reseed(generator);
}

static rk_status initial_seed(const rkl_args *args) {
    return rkl_return_number(args, (double)(int64_t)args->generator->seed);
}

static rk_status seed(const rkl_args *args) {
    RK_TRY(reseed(args->generator));
    return initial_seed(args);
}

static rk_status manual_seed(const rkl_args *args) {
    rk_generator_seed(args->generator, (uint64_t)args->integer[0]);
    return RK_OK;
}

static rk_status get_state(const rkl_args *args) {
    rk_tensor *bytes = args->tensor[0];
    if (bytes && bytes->dtype != RK_BYTE)
        return rk_fail(RK_ERROR_TYPE, "the state needs Byte elements, not %s", RK_TYPE_NAME(bytes));
    if (bytes)
        lua_pushvalue(args->L, rkl_to_tensor(args->L, 1) ? 1 : 2);
    else
        bytes = rkl_new_tensor(args->L, rk_cpu(), RK_BYTE);
    return rk_generator_save(bytes, args->generator);
}

static rk_status set_state(const rkl_args *args) {
    return rk_generator_restore(args->generator, args->tensor[0]);
}

/* Fills `tensor`, or if that is NULL returns one draw. */
static rk_status draw(const rkl_args *args, rk_tensor *tensor, double a, double b) {
    const rk_random_args distribution = {args->variant, a, b, args->generator};
    if (tensor) return rk_sample(tensor, &distribution);
    double value = 0;
    rk_storage storage;
    rk_tensor cell = rk_host_view(&storage, &value, RK_DOUBLE, 1);
    RK_TRY(rk_sample(&cell, &distribution));
    return rkl_return_number(args, value);
}

static rk_status draw_continuous(const rkl_args *args, rk_tensor *tensor, double a, double b) {
    if (!tensor || rk_dtype_is_floating(tensor->dtype)) return draw(args, tensor, a, b);
    return rk_check_float_or_double(tensor);
}

/* Pushes the row's tensor, which is the first argument, if there is one. */
static rk_tensor *filled(const rkl_args *args) {
    if (args->tensor[0]) lua_pushvalue(args->L, 1);
    return args->tensor[0];
}

static rk_status of_two_parameters(const rkl_args *args) {
    return draw_continuous(args, filled(args), args->number[0], args->number[1]);
}

static rk_status exponential(const rkl_args *args) {
    return draw_continuous(args, filled(args), args->number[0], 0);
}

static rk_status of_probability(const rkl_args *args) {
    return draw(args, filled(args), args->number[0], 1);
}

static rk_status standard(const rkl_args *args) {
    RK_TRY(rk_tensor_resize(args->tensor[0], &args->sizes));
    return draw_continuous(args, args->tensor[0], 0, 1);
}

static rk_status draw_between(const rkl_args *args, int64_t low, int64_t high) {
    if (low <= high) return draw(args, filled(args), (double)low, (double)high - (double)low + 1);
    return rk_fail(RK_ERROR_ARGUMENT, "the upper bound %" PRId64 " is below the lower, %" PRId64,
                   high, low);
}

static rk_status integers_between(const rkl_args *args) {
    return draw_between(args, args->integer[0], args->integer[1]);
}

static rk_status integers_up_to(const rkl_args *args) {
    return draw_between(args, 1, args->integer[0]);
}

/* From 0 up to the largest integer below which the type holds them all, or at most 2^32 - 1. */
static rk_status any_integers(const rkl_args *args) {
    const rk_dtype_traits *type = &rk_dtypes[args->tensor[0] ? args->tensor[0]->dtype : RK_LONG];
    const uint64_t largest = (UINT64_C(1) << type->digits) - (type->kind != RK_FLOATING);
    return draw_between(args, 0, rk_min((int64_t)largest, UINT32_MAX));
}

static rk_status bernoulli_each(const rkl_args *args) {
    return rk_bernoulli_each(args->tensor[0], args->generator, args->tensor[1]);
}

static rk_status permutation(const rkl_args *args) {
    return rk_permutation(args->tensor[0], args->generator, args->integer[0]);
}

static rk_status multinomial(const rkl_args *args) {
    return rk_multinomial(args->tensor[0], args->generator, args->tensor[1], args->integer[0],
                          args->flag[0]);
}

static rk_status alias_setup(const rkl_args *args) {
    return rk_alias_setup(args->tensor[1], args->tensor[2], args->tensor[0]);
}

static rk_status alias_draw(const rkl_args *args) {
    return rk_alias_draw(args->tensor[0], args->generator, args->tensor[1], args->tensor[2]);
}

static const rkl_row rows[] = {
    {"new_generator", "", new_generator, .place = RKL_PRIVATE},
    {"seed", "generator", seed, .place = RKL_FUNCTION},
    {"manualSeed", "generator integer", manual_seed, .place = RKL_FUNCTION},
    {"initialSeed", "generator", initial_seed, .place = RKL_FUNCTION},
    {"getRNGState", "generator tensor?", get_state, .place = RKL_FUNCTION},
    {"setRNGState", "generator self", set_state, .place = RKL_FUNCTION},

    {"uniform", "tensor? generator number=0 number=1", of_two_parameters, RK_UNIFORM},
    {"normal", "tensor? generator number=0 number=1", of_two_parameters, RK_NORMAL},
    {"cauchy", "tensor? generator number=0 number=1", of_two_parameters, RK_CAUCHY},
    {"logNormal", "tensor? generator number=1 number=2", of_two_parameters, RK_LOG_NORMAL},
    {"exponential", "tensor? generator number", exponential, RK_EXPONENTIAL},
    {"geometric", "tensor? generator number", of_probability, RK_GEOMETRIC},
    {"bernoulli", "tensor? generator number=0.5", of_probability, RK_BERNOULLI},
    {"bernoulli", "self generator tensor", bernoulli_each},
    {"random", "tensor? generator integer integer", integers_between, RK_INTEGERS},
    {"random", "tensor? generator integer", integers_up_to, RK_INTEGERS},
    {"random", "tensor? generator", any_integers, RK_INTEGERS},
    {"rand", "inout generator sizes", standard, RK_UNIFORM},
    {"randn", "inout generator sizes", standard, RK_NORMAL},
    {"randperm", "inout generator integer", permutation},
    {"multinomial", "indices generator tensor integer boolean?", multinomial},
    {"multinomialAliasSetup_", "tensor indices out", alias_setup},
    {"multinomialAlias_", "self generator tensor tensor", alias_draw},
};
TORCH_ROWS(rows)

static void add_generators(lua_State *L) {
    rkl_push_metatable(L, &rkl_generator, &rkl_generator);
    lua_setfield(L, -2, "Generator");
    rkl_push_default_generator(L);
    lua_setfield(L, -2, "default_generator");
}
TORCH_OPEN(add_generators)
