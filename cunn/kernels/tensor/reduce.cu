/* The reduction kernel: a team for each result. Parts are joined by the same kernel, run on them.
 */
#include "kernels/formula.cuh"
#include "kernels/teams.cuh"

/* The walks' operands: the formula's three, then the result. */
constexpr int RESULT = FORMULA_OPERANDS;

struct destination {
    operand result;
    double scale;
    bool accumulate;

    template <class A> DEVICE void write(int64_t offset, A total) const {
        if (std::is_integral_v<A> && !rk_dtype_is_floating(result.dtype))
            write_as<int64_t>(offset, int64_t(total));
        else
            write_as<double>(offset, double(total));
    }

    template <class T> DEVICE void write_as(int64_t offset, T total) const {
        const T scaled = convert<T>(scale) * total;
        result.store(offset, accumulate ? result.load<T>(offset) + scaled : scaled);
    }
};

template <class T> struct reduce_job {
    formula<T> term;
    reducer<accumulator<T>> combine;
    destination to;
    accumulator<T> *partial; /* results x parts, if there are parts */
    teams team;
    walk kept, folded;
};

template <class T> KERNEL reduce_lines(JOB(reduce_job<T>) job) {
    const teams &team = job.team;
    const offsets start = job.kept.at(rk_min(team.line(), team.lines - 1));
    accumulator<T> total = job.combine.identity();
    for (int64_t i = team.first(), end = team.end(); i < end; i += team.lanes)
        total = job.combine(total, job.term.at(job.folded.at(i, start).of));
    total = team.fold(total, job.combine);
    if (!team.leads()) return;
    if (team.parts > 1)
        job.partial[team.line() * team.parts + blockIdx.y] = total;
    else
        job.to.write(start.of[RESULT], total);
}

template <class T> static rk_status join_parts(rk_stream *stream, const reduce_job<T> &first) {
    using A = accumulator<T>;
    const int parts = first.team.parts;
    reduce_job<A> job = {{rk_op_copy}, first.combine, first.to};
    job.term.in[0] = {first.partial, std::is_integral_v<A> ? RK_LONG : RK_DOUBLE};
    job.team = teams::for_lines(first.team.lines, parts, false);
    job.folded = {1, parts, {{divisor::of(parts), {1}}}};
    job.kept = first.kept;
    for (int64_t d = 0, stride = parts; d < job.kept.ndim; stride *= job.kept.axis[d++].size.value)
        job.kept.axis[d].stride[0] = stride;
    return launch(stream, reduce_lines<A>, job, job.team.blocks());
}

template <class T> static rk_status reduce(rk_stream *stream, const rk_task *task) {
    const rk_reduce_args &args = args_of<rk_reduce_args>(task);
    const rk_tensor *result = task->out[0];
    const rk_operands operands = {task->in[0], task->in[1], task->in[2], result};
    unsigned folded = 0;
    for (int d = 0; d < result->ndim; d++) folded |= unsigned(result->size[d] == 1) << d;

    reduce_job<T> job;
    job.term = formula<T>::of(args.formula, task);
    job.combine = {args.fold};
    job.to = {operand::of(result), args.scale, args.accumulate};
    job.kept.plan(operands, folded);
    job.folded.plan(operands, ~folded);
    const bool across = job.kept.axis[0].stride[0] < job.folded.axis[0].stride[0];
    job.team = teams::for_lines(job.kept.count, job.folded.count, across).in_parts();
    const int parts = job.team.parts;
    RK_TRY(take_scratch(stream, &job.partial, parts > 1 ? job.kept.count * parts : 0));
    RK_TRY(launch(stream, reduce_lines<T>, job, job.team.blocks(), parts));
    return parts > 1 ? join_parts(stream, job) : RK_OK;
}

RK_GPU_KERNEL(reduce, FOR_ANY_TYPE(reduce))
