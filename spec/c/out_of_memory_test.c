/* Every operation, with each of its allocations failing in turn, on the CPU and on another device.
 * The operands are not contiguous, since that takes the paths that copy. */
#include "file/mapping.h"
#include "file/values.h"
#include "image/image.h"
#include "ops/arrange.h"
#include "ops/index.h"
#include "ops/linalg.h"
#include "ops/matmul.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/sort.h"
#include "out_of_memory.h"

#include <rekindle/optim.h>

#include <unistd.h>

enum { SIDE = 3, RESULTS = 3, OPERANDS = 6 };

typedef struct scene {
    rk_status (*operation)(struct scene *s);
    rk_device *device;
    rk_generator generator;
    char path[32];
    double number;
    union {
        rk_tensor *tensors[RESULTS + OPERANDS];
        struct {
            rk_tensor *y, *z, *w; /* empty */
            rk_tensor *a, *b;     /* positive definite, with elements between 0 and 1 */
            rk_tensor *vector, *image;
            rk_tensor *index, *mask; /* matrices on the host, of another type than is wanted */
        };
    };
} scene;

static rk_status make_matrix(rk_tensor **matrix, rk_device *device, rk_dtype dtype,
                             const double *values) {
    RK_SCRATCH rk_tensor whole = rk_empty(device, dtype);
    RK_TRY(rk_tensor_resize(&whole, RK_SHAPE(SIDE, SIDE, 2)));
    RK_TRY(rk_fill(&whole, 0));
    RK_TRY(rk_tensor_new(matrix, device, dtype, NULL));
    RK_TRY(rk_tensor_select(*matrix, &whole, 2, 0));
    return rk_tensor_write(*matrix, values, RK_DOUBLE, SIDE * SIDE);
}

static rk_status set_up(void *opaque) {
    static const double reals[] = {0.9, 0.1, 0.2, 0.1, 0.8, 0.3, 0.2, 0.3, 0.7};
    scene *s = opaque;
    *s = (scene){s->operation, s->device, .path = "/tmp/rekindle-XXXXXX"};
    close(mkstemp(s->path));
    for (int i = 0; i < RESULTS; i++)
        RK_TRY(rk_tensor_new(&s->tensors[i], s->device, RK_DOUBLE, NULL));
    RK_TRY(make_matrix(&s->a, s->device, RK_DOUBLE, reals));
    RK_TRY(make_matrix(&s->b, s->device, RK_DOUBLE, reals));
    RK_TRY(make_matrix(&s->vector, s->device, RK_DOUBLE, reals));
    RK_TRY(rk_tensor_select(s->vector, s->vector, 0, 0));
    RK_TRY(make_matrix(&s->image, s->device, RK_DOUBLE, reals));
    RK_TRY(rk_tensor_expand(s->image, s->image, RK_SHAPE(SIDE, SIDE, SIDE)));
    RK_TRY(make_matrix(&s->index, rk_cpu(), RK_INT, (double[]){1, 2, 3, 2, 3, 1, 3, 1, 2}));
    return make_matrix(&s->mask, rk_cpu(), RK_FLOAT, (double[]){1, 0, 1, 0, 0, 1, 1, 0, 0});
}

static rk_status attempt(void *opaque) {
    scene *s = opaque;
    rk_generator_seed(&s->generator, 1);
    return s->operation(s);
}

static double digest(void *opaque) {
    const scene *s = opaque;
    double sum = s->number;
    for (int i = 0; i < RESULTS + OPERANDS; i++) sum += (i + 1) * digest_of(s->tensors[i]);
    return sum;
}

static void tear_down(void *opaque) {
    const scene *s = opaque;
    for (int i = 0; i < RESULTS + OPERANDS; i++) rk_tensor_release(s->tensors[i]);
    unlink(s->path);
}

/* How much must hold after a failure. */
typedef enum promise { STAYS_USABLE, CAN_BE_REPEATED } promise;

static bool survives_on(rk_device *device, rk_status (*operation)(scene *s), promise kept) {
    scene s = {operation, device};
    const work job = {set_up, attempt, kept == CAN_BE_REPEATED ? digest : NULL, tear_down, &s};
    return survives_allocation_failures(&job, device->name);
}

/* A case for an expression in the scene `s`. */
#define SURVIVES_WITH(name, on_cpu, elsewhere, ...)                                                \
    static rk_status do_##name(scene *s) {                                                         \
        return __VA_ARGS__;                                                                        \
    }                                                                                              \
    TEST(out_of_memory_in_##name) {                                                                \
        CHECK(survives_on(rk_cpu(), do_##name, on_cpu));                                           \
        CHECK(survives_on(remote_device(), do_##name, elsewhere));                                 \
    }
#define SURVIVES(name, ...) SURVIVES_WITH(name, CAN_BE_REPEATED, CAN_BE_REPEATED, __VA_ARGS__)

/* An operand that is also the result may have changed by the time of the failure. */
#define SURVIVES_IN_PLACE(name, ...) SURVIVES_WITH(name, STAYS_USABLE, STAYS_USABLE, __VA_ARGS__)

/* A device without the kernel gets its several results back one by one. */
#define SURVIVES_STEP(name, ...) SURVIVES_WITH(name, CAN_BE_REPEATED, STAYS_USABLE, __VA_ARGS__)

/* ---- Tensors ---- */

static rk_status make_and_grow(scene *s) {
    rk_tensor *made = NULL;
    RK_TRY(rk_tensor_new(&made, s->device, RK_DOUBLE, RK_SHAPE(2)));
    rk_status status = rk_tensor_resize(made, RK_SHAPE(50, 50));
    if (status == RK_OK) status = rk_tensor_unfold(s->y, made, 0, 2, 30);
    rk_tensor_release(made);
    return status == RK_OK ? rk_fill(s->y, 1) : status;
}

static rk_status view_part(scene *s) {
    rk_storage *part = NULL;
    RK_TRY(rk_storage_part(&part, s->a->storage, 2, 4));
    const rk_status status = rk_tensor_set_storage(s->y, part, 0, RK_SHAPE(4), NULL);
    rk_storage_release(part);
    return status;
}

static rk_status overwrite_own_operand(scene *s) {
    const rk_tensor turned = rk_transposed(s->a, 0, 1);
    return rk_add(s->a, &turned, 2, s->b);
}

SURVIVES(making, make_and_grow(s))
SURVIVES(part, view_part(s))
SURVIVES(overlap, overwrite_own_operand(s))
SURVIVES(copy_in, rk_copy(s->a, s->index))
SURVIVES(copy_out, rk_copy(s->mask, s->a))
SURVIVES(broadcast, rk_mul(s->y, s->a, s->vector))
SURVIVES(power, rk_power(s->y, s->a, 1.5))

/* ---- Reductions and statistics ---- */

SURVIVES(sum, rk_sum(&s->number, s->a))
SURVIVES_IN_PLACE(reduce, rk_reduce_dim(s->a, RK_FOLD_MAX, RK_EXPR(copy, .x = s->a), 0))
SURVIVES(sum_into, rk_sum_into(s->vector, true, 2, RK_EXPR(copy, .x = s->a)))
SURVIVES(mean, rk_mean(s->y, s->a, 1))
SURVIVES(variance, rk_variance(s->y, s->a, 1, (rk_variance_kind){.root = true}))
SURVIVES(variance_all, rk_variance_all(&s->number, s->a, (rk_variance_kind){0}))
SURVIVES(norm, rk_norm(s->y, s->a, 3, 0))
SURVIVES(norm_all, rk_norm_all(&s->number, s->a, s->vector, 2))
SURVIVES(renorm, rk_renorm(s->a, s->a, 2, 1, 0.5))
SURVIVES(histogram, rk_histogram(s->y, s->a, (rk_bins){4}, true))

/* ---- Sorting, indexing and arranging ---- */

SURVIVES(arg_reduce, rk_arg_reduce(s->y, s->z, s->a, 0, true))
SURVIVES(sort, rk_sort(s->y, s->z, s->a, 0, SIDE, false))
SURVIVES(kth_smallest, rk_kth_smallest(s->y, s->z, s->a, 1, 2))
SURVIVES(mode, rk_mode(s->y, s->z, s->a, 1))
SURVIVES(scan, rk_scan(s->a, RK_FOLD_SUM, s->a, 0))
SURVIVES(gather, rk_gather(s->y, s->a, 0, s->index))
SURVIVES(gather_in_place, rk_gather(s->a, s->a, 0, s->index))
SURVIVES(scatter, rk_scatter(s->a, 0, s->index, s->b, true))
SURVIVES(gather_slices, rk_gather_slices(s->y, s->a, 1, s->index))
SURVIVES(scatter_slices, rk_scatter_slices(s->vector, 0, s->index, s->a, true))
SURVIVES(masked_select, rk_masked_select(s->y, s->a, s->mask))
SURVIVES(masked_fill, rk_masked_fill(s->a, s->mask, 7))
SURVIVES(masked_copy, rk_masked_copy(s->a, s->mask, s->b))
SURVIVES(nonzero, rk_nonzero(s->y, s->a))
SURVIVES(arange, rk_arange(s->a, 1, 2, rk_count(s->a)))
SURVIVES_IN_PLACE(cat, rk_cat(s->a, (const rk_tensor *[]){s->a, s->b}, 2, 1))
SURVIVES_IN_PLACE(repeat, rk_repeat(s->a, s->a, RK_SHAPE(2, 2, 2)))
SURVIVES(diag, rk_diag(s->y, s->vector, 1))
SURVIVES_IN_PLACE(diag_in_place, rk_diag(s->vector, s->vector, 1))
SURVIVES(triangle, rk_triangle(s->y, s->a, 0, true))

/* ---- Products and linear algebra ---- */

SURVIVES(matmul, rk_matmul(s->a, 1, 2, s->a, s->b))
SURVIVES(multiply, rk_addmm(s->y, &(rk_addmm_args){RK_BATCHED_SUM, s->image, s->image, 1, s->a, 1}))
SURVIVES_IN_PLACE(multiply_into,
                  rk_addmm(s->a, &(rk_addmm_args){RK_BATCHED_SUM, s->image, s->image, 1, s->a, 1}))
SURVIVES(dot, rk_dot(&s->number, s->a, s->b))
SURVIVES(cross, rk_cross(s->y, s->a, s->b, 0))
SURVIVES(distances, rk_squared_distances(s->y, s->a, s->b, 1))
SURVIVES(slide, rk_convolve(s->y, s->a, s->b, (rk_convolve_args){2, true, true}))
SURVIVES(solve, rk_solve(s->y, s->z, s->b, s->a))
SURVIVES_IN_PLACE(solve_in_place, rk_solve(s->b, s->z, s->b, s->a))
SURVIVES(solve_triangular, rk_solve_triangular(s->y, s->z, s->b, s->a, 'U', 'N', 'N'))
SURVIVES(least_squares, rk_least_squares(s->y, s->z, s->b, s->a))
SURVIVES(inverse, rk_inverse(s->a, s->a))
SURVIVES(cholesky, rk_cholesky(s->y, s->a, 'U'))
SURVIVES(cholesky_solve, rk_cholesky_solve(s->y, s->b, s->a, 'L'))
SURVIVES(cholesky_inverse, rk_cholesky_inverse(s->y, s->a, 'U'))
SURVIVES(pivoted_cholesky, rk_pivoted_cholesky(s->y, s->z, s->a, 'U', -1))
SURVIVES(symmetric_eigen, rk_symmetric_eigen(s->y, s->z, s->a, 'V', 'U'))
SURVIVES(eigen, rk_eigen(s->y, s->z, s->a, 'V'))
SURVIVES(svd, rk_svd(s->y, s->z, s->w, s->a, 'A'))
SURVIVES(qr, rk_qr(s->y, s->z, s->a))
SURVIVES(reflectors, rk_reflectors(s->y, s->z, s->a))
SURVIVES(reflectors_expand, rk_reflectors_expand(s->y, s->a, s->vector))
SURVIVES(reflectors_apply, rk_reflectors_apply(s->y, s->a, s->vector, s->b, 'L', 'N'))

/* ---- Random numbers and optimisers ---- */

static rk_status draw_by_alias(scene *s) {
    RK_TRY(rk_alias_setup(s->y, s->z, s->vector));
    return rk_alias_draw(s->a, &s->generator, s->y, s->z);
}

static rk_status carry_state(scene *s) {
    RK_SCRATCH rk_tensor bytes = rk_empty(s->device, RK_BYTE);
    RK_TRY(rk_generator_save(&bytes, &s->generator));
    rk_generator *other = NULL;
    RK_TRY(rk_generator_new(&other, 2));
    rk_status status = rk_generator_restore(other, &bytes);
    if (status == RK_OK) status = rk_normal(s->a, other, 0, 1);
    rk_generator_free(other);
    return status;
}

SURVIVES(uniform, rk_uniform(s->a, &s->generator, 0, 1))
SURVIVES(permutation, rk_permutation(s->y, &s->generator, 5))
SURVIVES(bernoulli, rk_bernoulli_each(s->a, &s->generator, s->b))
SURVIVES(multinomial, rk_multinomial(s->y, &s->generator, s->a, 2, false))
SURVIVES(alias, draw_by_alias(s))
SURVIVES(generator, carry_state(s))
SURVIVES(sgd, rk_sgd_step(s->a, s->b, s->y, &(rk_sgd){0.1, 0, 0.9, 0.5}))
SURVIVES_STEP(adam, rk_adam_step(s->a, s->b, s->y, s->z, 1, &(rk_adam){0.1, 0, 0.9, 0.99, 1e-8}))
SURVIVES_STEP(rmsprop, rk_rmsprop_step(s->a, s->b, s->y, &(rk_rmsprop){0.1, 0, 1e-8, 0.9}))

/* ---- Files ---- */

#define CLOSING __attribute__((cleanup(rk_file_close)))

static rk_status read_back(scene *s, rk_file *file) {
    RK_TRY(rk_tensor_resize(s->y, RK_SHAPE(1)));
    RK_TRY(rk_file_read_resizing(file, s->y->storage, s->a->storage->size));
    return rk_tensor_resize(s->y, RK_SHAPE(s->a->storage->size));
}

static rk_status save(scene *s, bool is_binary) {
    CLOSING rk_file file = {.is_binary = is_binary};
    int64_t done = 0;
    RK_TRY(rk_file_open_atomic(&file, s->path));
    RK_TRY(rk_file_write_storage(&file, s->a->storage, &done));
    return rk_file_commit(&file);
}

static rk_status pass_through_disk(scene *s) {
    CLOSING rk_file file = {0};
    RK_TRY(save(s, false));
    RK_TRY(rk_file_open(&file, s->path, RK_READ));
    return read_back(s, &file);
}

static rk_status pass_through_memory(scene *s) {
    RK_SCRATCH rk_tensor bytes = rk_empty(rk_cpu(), RK_CHAR);
    CLOSING rk_file file = {.is_binary = true};
    int64_t done = 0;
    RK_TRY(rk_tensor_resize(&bytes, RK_SHAPE(1)));
    rk_file_open_memory(&file, bytes.storage, 0, RK_READ_WRITE);
    RK_TRY(rk_file_write_storage(&file, s->a->storage, &done));
    RK_TRY(rk_file_trim(&file, true));
    RK_TRY(rk_file_seek(&file, 0));
    return read_back(s, &file);
}

static rk_status pass_through_mapping(scene *s) {
    rk_storage *mapped = NULL;
    RK_TRY(save(s, true));
    RK_TRY(rk_storage_map(&mapped, s->path, RK_DOUBLE, (rk_mapping_options){0}));
    const rk_tensor values = rk_storage_view(mapped);
    const rk_status status = rk_assign(s->y, &values);
    rk_storage_release(mapped);
    return status;
}

SURVIVES(disk, pass_through_disk(s))
SURVIVES(memory_file, pass_through_memory(s))
SURVIVES(mapping, pass_through_mapping(s))

/* ---- Images ---- */

static rk_status warp(scene *s) {
    const rk_tensor field = rk_narrowed(s->image, 0, 0, 2);
    return rk_image_sample(s->y, s->image, &field, (rk_sampling){RK_LINEAR});
}

static rk_status pass_through_raster(scene *s) {
    rk_raster raster = {0};
    rk_status status = rk_image_to_raster(&raster, s->image);
    if (status == RK_OK) status = rk_image_from_raster(s->y, &raster);
    free(raster.samples);
    return status;
}

SURVIVES(scale, rk_image_scale(s->y, s->image, RK_CUBIC, 5, 4))
SURVIVES(warp, warp(s))
SURVIVES(colour, rk_image_convert(s->y, s->image, "rgb2hsv"))
SURVIVES(raster, pass_through_raster(s))
