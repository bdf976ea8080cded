/* The kernels that work along one dimension: arg_reduce, scan and sort; and nonzero, which is a
 * scan of a mask. */
#include "kernels/operands.cuh"
#include "kernels/teams.cuh"

enum { X, VALUES, INDICES };

struct lines {
    operand x, values;
    int64_t *indices;
    int64_t length, step[3]; /* along the dimension */
    bool descending;
    walk starts;

    static lines of(const rk_task *task) {
        const rk_line_args &args = args_of<rk_line_args>(task);
        const rk_operands operands = {task->in[0], task->out[0], task->out[1]};
        lines all = {operand::of(operands[X]), operand::of(operands[VALUES]),
                     data_of<int64_t>(operands[INDICES]), operands[X]->size[args.dim]};
        for (int k = 0; k < 3; k++) all.step[k] = operands[k] ? operands[k]->stride[args.dim] : 0;
        all.descending = args.descending;
        all.starts.plan(operands, 1U << args.dim);
        return all;
    }

    teams share_out() const {
        const bool across = starts.axis[0].stride[X] < step[X];
        return teams::for_lines(starts.count, length, across).in_parts();
    }

    DEVICE offsets start(int64_t line) const {
        return starts.at(rk_min(line, starts.count - 1));
    }

    template <class T> DEVICE T load(const offsets &line, int64_t i) const {
        return x.load<T>(line.of[X] + i * step[X]);
    }

    /* Makes element `from` of the line, and its position, the results at `to`. */
    template <class T> DEVICE void pick(const offsets &line, int64_t to, int64_t from) const {
        values.store(line.of[VALUES] + to * step[VALUES], load<T>(line, from));
        if (indices) indices[line.of[INDICES] + to * step[INDICES]] = from + 1;
    }
};

/* A sort key. The index breaks ties, so no two in a line are equal. */
struct alignas(16) rank {
    uint64_t key;
    int64_t index;

    DEVICE bool operator<(const rank &other) const {
        return key != other.key ? key < other.key : index < other.index;
    }
};

constexpr uint64_t TOP_BIT = uint64_t(1) << 63;

/* Keys rise with the values, and NaN has the highest. */
template <class T> static DEVICE uint64_t key_of(T value) {
    if constexpr (std::is_integral_v<T>) {
        return uint64_t(value) ^ TOP_BIT;
    } else {
        if (value != value) return UINT64_MAX;
        const uint64_t bits = __double_as_longlong(value == 0 ? 0.0 : double(value));
        return bits & TOP_BIT ? ~bits : bits | TOP_BIT;
    }
}

template <class T> static DEVICE rank rank_of(T value, int64_t index, bool descending) {
    return {descending ? ~key_of(value) : key_of(value), index};
}

/* ---- arg_reduce ---- */

struct arg_reduce_job {
    lines all;
    teams team;
    rank *found;  /* lines x parts, if there are parts */
    bool joining; /* whether the team's lines are those of `found` */
};

template <class T> KERNEL arg_reduce_lines(JOB(arg_reduce_job) job) {
    const teams &team = job.team;
    const offsets line = job.all.start(team.line());
    const auto earlier = [](rank a, rank b) { return b < a ? b : a; };
    rank best = {UINT64_MAX, INT64_MAX};
    for (int64_t i = team.first(), end = team.end(); i < end; i += team.lanes) {
        if (job.joining) {
            best = earlier(best, job.found[team.line() * team.length + i]);
        } else {
            const T value = job.all.load<T>(line, i);
            best =
                earlier(best, value != value ? rank{0, i} : rank_of(value, i, job.all.descending));
        }
    }
    best = team.fold(best, earlier);
    if (!team.leads()) return;
    if (team.parts > 1)
        job.found[team.line() * team.parts + blockIdx.y] = best;
    else
        job.all.pick<T>(line, 0, best.index);
}

template <class T> static rk_status arg_reduce(rk_stream *stream, const rk_task *task) {
    arg_reduce_job job = {lines::of(task)};
    const teams team = job.team = job.all.share_out();
    if (team.parts > 1) {
        RK_TRY(take_scratch(stream, &job.found, team.lines * team.parts));
        RK_TRY(launch(stream, arg_reduce_lines<T>, job, team.blocks(), team.parts));
        job.team = teams::for_lines(team.lines, team.parts, false);
        job.joining = true;
    }
    return launch(stream, arg_reduce_lines<T>, job, job.team.blocks());
}

/* ---- scan and nonzero ---- */

template <class A> struct scan_job {
    lines all;
    teams team;
    reducer<A> combine;
    A *totals;       /* lines x parts, if there are parts */
    int64_t *marked; /* for nonzero: the list, and its length */
    int64_t room;

    DEVICE A term(const offsets &line, int64_t i) const {
        const A value = all.load<A>(line, i);
        return marked ? value != 0 : value;
    }
};

template <class A> KERNEL total_parts(JOB(scan_job<A>) job) {
    const teams &team = job.team;
    const offsets line = job.all.start(team.line());
    A total = job.combine.identity();
    for (int64_t i = team.first(), end = team.end(); i < end; i += team.lanes)
        total = job.combine(total, job.term(line, i));
    total = team.fold(total, job.combine);
    if (team.leads()) job.totals[team.line() * team.parts + blockIdx.y] = total;
}

template <class A> KERNEL scan_parts(JOB(scan_job<A>) job) {
    const teams &team = job.team;
    const lines &all = job.all;
    const offsets line = all.start(team.line());
    const bool busy = team.line() < team.lines;
    A carry = job.combine.identity();
    for (int part = team.lane(); busy && part < int(blockIdx.y); part += team.lanes)
        carry = job.combine(carry, job.totals[team.line() * team.parts + part]);
    carry = team.fold(carry, job.combine);
    for (int64_t turn = team.begin(), end = team.end(); turn < end; turn += team.lanes) {
        const int64_t i = turn + team.lane();
        const bool inside = busy && i < end;
        const A term = inside ? job.term(line, i) : job.combine.identity();
        const A running = team.scan(carry, term, job.combine);
        if (inside && !job.marked)
            all.values.store(line.of[VALUES] + i * all.step[VALUES], running);
        if (inside && job.marked && term != 0 && running <= job.room)
            job.marked[int64_t(running) - 1] = i + 1;
    }
}

template <class A> static rk_status run_scan(rk_stream *stream, scan_job<A> &job) {
    const teams team = job.team = job.all.share_out();
    if (team.parts > 1) {
        RK_TRY(take_scratch(stream, &job.totals, team.lines * team.parts));
        RK_TRY(launch(stream, total_parts<A>, job, team.blocks(), team.parts));
    }
    return launch(stream, scan_parts<A>, job, team.blocks(), team.parts);
}

template <class T> static rk_status scan(rk_stream *stream, const rk_task *task) {
    scan_job<accumulator<T>> job = {lines::of(task), {}, {args_of<rk_line_args>(task).fold}};
    return run_scan(stream, job);
}

static rk_status nonzero(rk_stream *stream, const rk_task *task) {
    scan_job<int64_t> job = {{operand::of(task->in[0])}, {}, {RK_FOLD_SUM}};
    job.all.length = rk_count(task->in[0]);
    job.all.step[X] = 1;
    job.all.starts.count = 1;
    job.marked = data_of<int64_t>(task->out[0]);
    job.room = rk_count(task->out[0]);
    return run_scan(stream, job);
}

/* ---- sort: a merge sort in which every element finds its own next place ---- */

/* Runs of this length are sorted by counting. */
constexpr int FIRST_RUN = 64;

struct sort_job {
    lines all;
    divisor length, kept; /* of each line, and of each line of the results */
    int64_t count, run;   /* runs of this length are sorted in `from` */
    rank *from, *to;
};

template <class T> KERNEL rank_elements(JOB(sort_job) job) {
    int64_t line = thread_number();
    if (line >= job.count) return;
    const int64_t i = job.length.split(line);
    const T value = job.all.load<T>(job.all.start(line), i);
    job.from[thread_number()] = rank_of(value, i, job.all.descending);
}

KERNEL lengthen_runs(JOB(sort_job) job) {
    int64_t line = thread_number();
    if (line >= job.count) return;
    const int64_t length = job.length.value, i = job.length.split(line), run = job.run;
    const rank *from = job.from + line * length, self = from[i];
    int64_t place = i & -(run == 1 ? FIRST_RUN : 2 * run);
    if (run == 1) {
        for (int64_t j = place, end = rk_min(length, j + FIRST_RUN); j < end; j++)
            place += from[j] < self;
    } else {
        const int64_t other = rk_min(length, (i & -run) ^ run);
        int64_t low = other, high = rk_min(length, other + run);
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (from[middle] < self)
                low = middle + 1;
            else
                high = middle;
        }
        place += (i & (run - 1)) + (low - other);
    }
    job.to[line * length + place] = self;
}

template <class T> KERNEL pick_sorted(JOB(sort_job) job) {
    int64_t line = thread_number();
    const int64_t i = job.kept.split(line);
    if (line >= job.all.starts.count) return;
    job.all.pick<T>(job.all.start(line), i, job.from[line * job.length.value + i].index);
}

template <class T> static rk_status sort(rk_stream *stream, const rk_task *task) {
    sort_job job = {lines::of(task)};
    job.length = divisor::of(job.all.length);
    job.kept = divisor::of(task->out[0]->size[args_of<rk_line_args>(task).dim]);
    job.count = rk_count(task->in[0]);
    RK_TRY(take_scratch(stream, &job.from, 2 * job.count));
    job.to = job.from + job.count;
    RK_TRY(launch_each(stream, rank_elements<T>, job, job.count));
    for (job.run = 1; job.run < job.all.length; job.run = rk_max(FIRST_RUN, 2 * job.run)) {
        RK_TRY(launch_each(stream, lengthen_runs, job, job.count));
        std::swap(job.from, job.to);
    }
    return launch_each(stream, pick_sorted<T>, job, rk_count(task->out[0]));
}

RK_GPU_KERNEL(arg_reduce, FOR_ANY_TYPE(arg_reduce))
RK_GPU_KERNEL(scan, FOR_ANY_TYPE(scan))
RK_GPU_KERNEL(nonzero, nonzero)
RK_GPU_KERNEL(sort, FOR_ANY_TYPE(sort))
