/* rekindle.mpi: collective operations on host tensors. types/rekindle describes it.
 *
 * All operations are non-blocking and polled, so a rank can always time out. A rank that fails
 * aborts the job. A rank that exits normally sends the next rank its count of operations. If that
 * one has started more, it knows that they will never finish.
 *
 * MPI's default error handler stays, and aborts the job: no call returns a failure. Only the main
 * thread calls MPI, as MPI_THREAD_FUNNELED demands. */
#include "rekindle/engines/pending.h"

#include <limits.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    pid_t process;
    int rank, size;
    double timeout;
    bool has_failed;
    rk_pending pending;
    MPI_Request request[RK_MAX_PENDING];
    MPI_Request exit_request; /* receives that count from the rank before */
    int64_t operations, operations_before;
} job;

/* MPI's type of the same size and kind. A storage-only type travels as its bits. */
static MPI_Datatype datatype_of(rk_dtype dtype) {
    const MPI_Datatype by_size[][4] = {
        [RK_UNSIGNED] = {MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T},
        [RK_SIGNED] = {MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T},
        [RK_FLOATING] = {[2] = MPI_FLOAT, MPI_DOUBLE},
    };
    const rk_dtype_kind kind =
        rk_dtype_is_storage_only(dtype) ? RK_UNSIGNED : rk_dtypes[dtype].kind;
    return by_size[kind][__builtin_ctzll(rk_dtype_size(dtype))];
}

static int rank_before(void) {
    return (job.rank + job.size - 1) % job.size;
}

static bool is_main_thread(void) {
    return gettid() == getpid();
}

/* MPI_Finalize is erroneous with operations unfinished, or on another thread. */
static void leave(int status, void *unused) {
    (void)unused;
    if (getpid() != job.process) return; /* a forked child */
    fflush(NULL);
    if (status != 0 || job.has_failed || job.pending.count > 0 || !is_main_thread()) {
        const int failure = status != 0 ? status : EXIT_FAILURE;
        fprintf(stderr, "distributed: rank %d of %d failed, which ends the job\n", job.rank + 1,
                job.size);
        if (is_main_thread()) MPI_Abort(MPI_COMM_WORLD, failure);
        _exit(failure); /* The launcher then ends the others. */
    }
    MPI_Send(&job.operations, 1, MPI_INT64_T, (job.rank + 1) % job.size, 0, MPI_COMM_WORLD);
    const double start = rk_seconds();
    for (int has_come = 0; !has_come; rk_keep_waiting(start, 0))
        MPI_Test(&job.exit_request, &has_come, MPI_STATUS_IGNORE);
    MPI_Finalize();
}

static void initialize(lua_State *L) {
    int has_started = 0, level = MPI_THREAD_SINGLE;
    if (!is_main_thread()) luaL_error(L, "distributed.init: only the main thread may call it");
    MPI_Initialized(&has_started);
    if (has_started) luaL_error(L, "distributed.init: this process has started MPI already");
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    if (level < MPI_THREAD_FUNNELED)
        luaL_error(L, "distributed.init: this MPI was built without support for threads");
}

static int start(lua_State *L) {
    const double timeout = luaL_checknumber(L, 1);
    initialize(L);
    job.timeout = timeout;
    job.process = getpid();
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    MPI_Irecv(&job.operations_before, 1, MPI_INT64_T, rank_before(), 0, MPI_COMM_WORLD,
              &job.exit_request);
    on_exit(leave, NULL);

    int local_rank = 0, local_size = 0;
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &local_size);
    MPI_Comm_free(&machine);
    lua_pushinteger(L, job.rank + 1);
    lua_pushinteger(L, job.size);
    lua_pushinteger(L, local_rank + 1);
    lua_pushinteger(L, local_size);
    lua_pushinteger(L, sysconf(_SC_NPROCESSORS_ONLN));
    return 5;
}

static rk_tensor *add_pending(lua_State *L, MPI_Request **request) {
    const rk_tensor *x = rkl_check(L, 1, &rkl_tensor);
    if (job.has_failed) luaL_error(L, "distributed: the job has failed, and cannot go on");
    luaL_argcheck(L, rk_device_of(x)->is_host && rk_count(x) <= INT_MAX, 1, "not fit for MPI");
    rk_tensor *held = rk_pending_add(&job.pending, L, 1);
    *request = &job.request[job.pending.count - 1];
    job.operations++;
    return held;
}

static int sum(lua_State *L) {
    const rk_dtype dtype = ((rk_tensor *)rkl_check(L, 1, &rkl_tensor))->dtype;
    if (rk_dtype_is_storage_only(dtype))
        return luaL_error(L, "distributed: MPI cannot add up %s tensors", rk_dtype_name(dtype));
    MPI_Request *request = NULL;
    const rk_tensor *x = add_pending(L, &request);
    MPI_Iallreduce(MPI_IN_PLACE, rk_data(x), (int)rk_count(x), datatype_of(x->dtype), MPI_SUM,
                   MPI_COMM_WORLD, request);
    return 0;
}

static int broadcast(lua_State *L) {
    const int root = luaL_checkint(L, 2) - 1;
    MPI_Request *request = NULL;
    const rk_tensor *x = add_pending(L, &request);
    /* A quantised block travels as several integers. */
    const int64_t count =
        rk_dtype_bytes(x->dtype, rk_count(x)) >> __builtin_ctzll(rk_dtype_size(x->dtype));
    MPI_Ibcast(rk_data(x), (int)count, datatype_of(x->dtype), root, MPI_COMM_WORLD, request);
    return 0;
}

static bool all_finished(void) {
    int finished = 0;
    MPI_Testall(job.pending.count, job.request, &finished, MPI_STATUSES_IGNORE);
    return finished;
}

static bool is_abandoned(void) {
    int has_left = 0;
    MPI_Test(&job.exit_request, &has_left, MPI_STATUS_IGNORE);
    return has_left && job.operations_before < job.operations;
}

static int advance(lua_State *L) {
    (void)L;
    all_finished();
    return 0;
}

static int finish(lua_State *L) {
    const double since = rk_seconds();
    while (!all_finished()) {
        if (is_abandoned())
            lua_pushfstring(L, "distributed: rank %d ended while rank %d was waiting for it",
                            rank_before() + 1, job.rank + 1);
        else if (!rk_keep_waiting(since, job.timeout))
            lua_pushfstring(L, "distributed: rank %d waited for the others for the timeout of %f s",
                            job.rank + 1, job.timeout);
        else
            continue;
        job.has_failed = true;
        return lua_error(L);
    }
    rk_pending_clear(&job.pending);
    return 0;
}

int luaopen_rekindle_mpi(lua_State *L) {
    static const luaL_Reg functions[] = {{"start", start},         {"sum", sum},
                                         {"broadcast", broadcast}, {"advance", advance},
                                         {"finish", finish},       {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
