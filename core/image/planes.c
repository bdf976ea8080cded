#include "image/planes.h"

#include "ops/copy.h"
#include "ops/map.h"

rk_status rk_planes_read(rk_planes *planes, rk_tensor *scratch, const rk_tensor *image) {
    if (image->ndim != 2 && image->ndim != 3)
        return rk_fail(RK_ERROR_SHAPE, "an image has 2 or 3 dimensions, not %d", image->ndim);

    *scratch = rk_empty(rk_cpu(), rk_pixel_type(image->dtype));
    RK_TRY(rk_check_bounds(image));
    RK_TRY(rk_contiguous(scratch, image));
    const int64_t *end = image->size + image->ndim;
    *planes = (rk_planes){rk_data(scratch), scratch->dtype, image->ndim == 3 ? end[-3] : 1, end[-2],
                          end[-1]};
    return RK_OK;
}

rk_status rk_planes_allocate(rk_planes *planes, rk_tensor *scratch) {
    *scratch = rk_empty(rk_cpu(), planes->dtype);
    RK_TRY(rk_tensor_resize(scratch, RK_SHAPE(planes->channels, planes->height, planes->width)));
    planes->data = rk_data(scratch);
    return RK_OK;
}

rk_status rk_planes_store(rk_tensor *result, rk_tensor *scratch, int ndim) {
    if (ndim == 2) RK_TRY(rk_tensor_select(scratch, scratch, 0, 0));
    if (rk_dtype_is_floating(scratch->dtype) && !rk_dtype_is_floating(result->dtype))
        RK_TRY(rk_map(scratch, RK_EXPR(round, .x = scratch)));
    if (!result->storage && rk_same_type(result, scratch)) return rk_tensor_set(result, scratch);
    return rk_assign(result, scratch);
}
