#include "out_of_memory.h"
#include "tensor/tensor.h"

#include <rekindle/dag.h>

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define AUTO_DAG __attribute__((cleanup(free_dag)))
#define AUTO_TENSOR __attribute__((cleanup(release_tensor)))

static void free_dag(rk_dag **dag) {
    rk_dag_free(*dag);
}

static void release_tensor(rk_tensor **tensor) {
    rk_tensor_release(*tensor);
}

static rk_tensor *pair(double first, double second) {
    rk_tensor *tensor = NULL;
    if (rk_tensor_new(&tensor, rk_cpu(), RK_DOUBLE, RK_SHAPE(2)) == RK_OK)
        rk_tensor_write(tensor, (double[]){first, second}, RK_DOUBLE, 2);
    return tensor;
}

static bool is_pair(const rk_tensor *tensor, double first, double second) {
    double values[2];
    return tensor && rk_tensor_read(tensor, values, RK_DOUBLE, 2) == RK_OK && values[0] == first &&
           values[1] == second;
}

/* `layers` ends at NULL, and `edges` at -1. The first node is the input and the last the output. */
static rk_status build(rk_dag **dag, const char *const *layers, const int *edges) {
    const int first = 0;
    int last = 0;
    RK_TRY(rk_dag_new(dag, rk_cpu(), RK_DOUBLE));
    for (; *layers; layers++) RK_TRY(rk_dag_add(*dag, &last, *layers, NULL));
    for (; *edges >= 0; edges += 2) RK_TRY(rk_dag_connect(*dag, edges[0], edges[1]));
    RK_TRY(rk_dag_set_inputs(*dag, &first, 1));
    return rk_dag_set_outputs(*dag, &last, 1);
}

/* With a = |x|: a * a + a. */
static rk_status build_polynomial(rk_dag **dag) {
    return build(dag, (const char *[]){"Abs", "CMulTable", "CAddTable", NULL},
                 (int[]){0, 1, 0, 1, 1, 2, 0, 2, -1});
}

static rk_status step(rk_dag *dag, rk_tensor *x, rk_tensor *gradient) {
    RK_TRY(rk_dag_forward(dag, &x, 1));
    return rk_dag_backward(dag, &gradient, 1, 1);
}

TEST(sums_the_gradients_of_a_node_with_several_readers) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(3, -2), *gradient = pair(1, 10);
    CHECK_OK(build_polynomial(&dag));
    CHECK_OK(step(dag, x, gradient));
    CHECK(is_pair(rk_dag_output(dag, 0), 3 * 3 + 3, 2 * 2 + 2));
    CHECK(is_pair(rk_dag_grad_input(dag, 0), 2 * 3 + 1, -10 * (2 * 2 + 1)));
    CHECK(is_pair(gradient, 1, 10));
    CHECK(!rk_dag_output(dag, 1) && !rk_dag_grad_input(dag, -1));
}

TEST(allocates_nothing_once_warm) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(3, -2), *gradient = pair(1, 10);
    CHECK_OK(build_polynomial(&dag));
    CHECK_OK(step(dag, x, gradient));
    const int64_t before = rk_heap_allocations();
    CHECK_OK(step(dag, x, gradient));
    CHECK(rk_heap_allocations() == before);
}

TEST(keeps_a_shared_value_from_an_in_place_layer) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(3, -2), *gradient = pair(1, 10);
    CHECK_OK(build(&dag, (const char *[]){"CAddTable", "ReLU", "CAddTable", NULL},
                   (int[]){0, 1, 1, 2, 0, 2, -1}));
    CHECK_OK(rk_module_set(rk_dag_module(dag, 1), "inplace", 1));
    CHECK_OK(step(dag, x, gradient));
    CHECK(is_pair(rk_dag_output(dag, 0), 6, -2));
    CHECK(is_pair(rk_dag_grad_input(dag, 0), 2, 10));
    CHECK(is_pair(x, 3, -2) && is_pair(gradient, 1, 10));
}

TEST(gives_zeros_to_an_input_that_reaches_no_output) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(3, -2), *gradient = pair(1, 10);
    CHECK_OK(build(&dag, (const char *[]){"Tanh", "Abs", NULL}, (int[]){-1}));
    CHECK_OK(rk_dag_set_inputs(dag, (int[]){0, 1}, 2));
    CHECK_OK(rk_dag_forward(dag, (rk_tensor *[]){x, x}, 2));
    CHECK_OK(rk_dag_backward(dag, &gradient, 1, 1));
    CHECK(is_pair(rk_dag_grad_input(dag, 0), 0, 0));
    CHECK(is_pair(rk_dag_grad_input(dag, 1), 1, -10));
}

TEST(names_the_members_of_a_cycle) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(1, 2);
    CHECK_OK(build(&dag, (const char *[]){"Abs", "CAddTable", "Tanh", "Sigmoid", NULL},
                   (int[]){0, 1, 1, 2, 2, 3, 3, 1, -1}));
    CHECK_FAILS(rk_dag_forward(dag, &x, 1), RK_ERROR_ARGUMENT,
                "cycle: module 2 (CAddTable) -> module 3 (Tanh) -> module 4 (Sigmoid) -> module 2");
}

TEST(refuses_calls_that_do_not_fit) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(1, 2);
    CHECK_OK(build_polynomial(&dag));
    CHECK_FAILS(rk_dag_connect(dag, 0, 3), RK_ERROR_RANGE, "no module 4");
    CHECK_FAILS(rk_dag_backward(dag, &x, 1, 1), RK_ERROR_STATE, "forward");
    CHECK_FAILS(rk_dag_forward(dag, (rk_tensor *[]){x, x}, 2), RK_ERROR_ARGUMENT, "got 2");
    CHECK_OK(rk_dag_forward(dag, &x, 1));
    CHECK_OK(rk_dag_connect(dag, 0, 2));
    CHECK_FAILS(rk_dag_backward(dag, &x, 1, 1), RK_ERROR_STATE, "structure");
    int stray = 0;
    CHECK_OK(rk_dag_add(dag, &stray, "Tanh", "stray"));
    CHECK_FAILS(rk_dag_forward(dag, &x, 1), RK_ERROR_ARGUMENT, "\"stray\" (Tanh) has no pred");
}

typedef struct scene {
    rk_dag *dag;
    bool is_built;
    rk_tensor *x;
    char path[32];
} scene;

static rk_status set_up(void *opaque) {
    scene *s = opaque;
    *s = (scene){.x = pair(3, -2), .path = "/tmp/rekindle-dag-XXXXXX"};
    close(mkstemp(s->path));
    return RK_OK;
}

static rk_status build_run_and_draw(void *opaque) {
    scene *s = opaque;
    if (!s->is_built) {
        rk_dag_free(s->dag);
        s->dag = NULL;
        RK_TRY(build_polynomial(&s->dag));
        s->is_built = true;
    }
    RK_TRY(step(s->dag, s->x, s->x));
    return rk_dag_save_dot(s->dag, s->path);
}

static double digest(void *opaque) {
    return digest_of(rk_dag_grad_input(((scene *)opaque)->dag, 0));
}

static void tear_down(void *opaque) {
    scene *s = opaque;
    rk_dag_free(s->dag);
    rk_tensor_release(s->x);
    unlink(s->path);
}

TEST(any_allocation_may_fail) {
    scene s;
    CHECK(survives_allocation_failures(&(work){set_up, build_run_and_draw, digest, tear_down, &s},
                                       "a DAG"));
}

TEST(orders_a_long_chain_that_was_added_backwards) {
    enum { LENGTH = 10000 };
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(3, -2);
    const int output = 0;
    int node = 0;
    CHECK_OK(rk_dag_new(&dag, rk_cpu(), RK_DOUBLE));
    for (int i = 0; i < LENGTH; i++) {
        CHECK_OK(rk_dag_add(dag, &node, "Abs", NULL));
        if (node > 0) CHECK_OK(rk_dag_connect(dag, node, node - 1));
    }
    CHECK_OK(rk_dag_set_inputs(dag, &node, 1));
    CHECK_OK(rk_dag_set_outputs(dag, &output, 1));
    CHECK_OK(rk_dag_forward(dag, &x, 1));
    CHECK(is_pair(rk_dag_output(dag, 0), 3, 2));
}

TEST(draws_modules_and_sizes) {
    AUTO_DAG rk_dag *dag = NULL;
    AUTO_TENSOR rk_tensor *x = pair(3, -2);
    char path[] = "/tmp/rekindle-dag-XXXXXX", text[4096] = "";
    close(mkstemp(path));
    CHECK_OK(build_polynomial(&dag));
    CHECK_OK(rk_dag_forward(dag, &x, 1));
    CHECK_OK(rk_dag_save_dot(dag, path));
    const int file = open(path, O_RDONLY);
    const bool was_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    unlink(path);
    CHECK(was_read && strstr(text, "CMulTable") && strstr(text, "&nbsp;2&nbsp;"));
    CHECK_FAILS(rk_dag_save_dot(dag, ""), RK_ERROR_FILE, "cannot write");
}
