/* Builds a gated network with a skip connection, fits it to sin(x y), and draws it.
 *
 *     build/examples/dag [FILE.dot] */
#include <rekindle/dag.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 64, HIDDEN = 16, STEPS = 2000 };

static void check(rk_status status) {
    if (status == RK_OK) return;
    fprintf(stderr, "dag: %s\n", rk_last_error());
    exit(EXIT_FAILURE);
}

/* Adds a node that reads `from`, unless that is negative. */
static int add(rk_dag *dag, int from, const char *layer, const char *label) {
    int node = 0;
    check(rk_dag_add(dag, &node, layer, label));
    if (from >= 0) check(rk_dag_connect(dag, from, node));
    return node;
}

static int add_linear(rk_dag *dag, int from, const char *label, int inputs, int outputs) {
    const int node = add(dag, from, "Linear", label);
    check(rk_module_set(rk_dag_module(dag, node), "inputSize", inputs));
    check(rk_module_set(rk_dag_module(dag, node), "outputSize", outputs));
    return node;
}

static void build(rk_dag *dag) {
    const int stem = add_linear(dag, -1, "stem", 2, HIDDEN);
    const int value = add(dag, add_linear(dag, stem, "value", HIDDEN, HIDDEN), "Tanh", NULL);
    const int gate = add(dag, add_linear(dag, stem, "gate", HIDDEN, HIDDEN), "Tanh", NULL);
    const int product = add(dag, value, "CMulTable", NULL);
    check(rk_dag_connect(dag, gate, product));
    const int sum = add(dag, product, "CAddTable", NULL);
    check(rk_dag_connect(dag, stem, sum));
    const int head = add_linear(dag, sum, "head", HIDDEN, 1);
    check(rk_dag_set_inputs(dag, &stem, 1));
    check(rk_dag_set_outputs(dag, &head, 1));
}

static void draw_batch(rk_tensor *input, rk_tensor *target, rk_generator *generator) {
    double points[BATCH][2], values[BATCH];
    check(rk_uniform(input, generator, -1.5, 1.5));
    check(rk_tensor_read(input, points, RK_DOUBLE, 2 * BATCH));
    for (int i = 0; i < BATCH; i++) values[i] = sin(points[i][0] * points[i][1]);
    check(rk_tensor_write(target, values, RK_DOUBLE, BATCH));
}

int main(int argc, char **argv) {
    rk_dag *dag = NULL;
    rk_module *criterion = NULL;
    rk_generator *generator = NULL;
    rk_tensor *input = NULL, *target = NULL;
    check(rk_dag_new(&dag, rk_cpu(), RK_FLOAT));
    check(rk_module_new(&criterion, "MSECriterion", rk_cpu(), RK_FLOAT));
    check(rk_generator_new(&generator, 1));
    check(rk_tensor_new(&input, rk_cpu(), RK_FLOAT, &(rk_shape){2, {BATCH, 2}}));
    check(rk_tensor_new(&target, rk_cpu(), RK_FLOAT, &(rk_shape){2, {BATCH, 1}}));
    build(dag);
    check(rk_dag_initialize(dag, generator));

    for (int step = 1; step <= STEPS; step++) {
        double loss = 0;
        draw_batch(input, target, generator);
        check(rk_dag_forward(dag, &input, 1));
        rk_tensor *output = rk_dag_output(dag, 0);
        check(rk_module_loss(criterion, &loss, &output, 1, target));
        check(rk_module_backward(criterion, &output, 1, target, 1));
        rk_tensor *gradient = rk_module_grad_input(criterion, 0);
        check(rk_dag_zero_gradients(dag));
        check(rk_dag_backward(dag, &gradient, 1, 1));
        check(rk_dag_update(dag, 0.05));
        if (step == 1 || step % 500 == 0) printf("step %d: loss %.4f\n", step, loss);
    }
    check(rk_dag_save_dot(dag, argc > 1 ? argv[1] : "dag.dot"));

    rk_tensor_release(target);
    rk_tensor_release(input);
    rk_generator_free(generator);
    rk_module_free(criterion);
    rk_dag_free(dag);
    return 0;
}
