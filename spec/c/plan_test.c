/* Plans, pass by pass, on Tanh -> Linear -> Tanh -> Square over rows of 8. */
#include "ops/copy.h"
#include "out_of_memory.h"
#include "plan/passes.h"

enum { ROWS = 4096, WIDTH = 8, BYTES = ROWS * WIDTH * 8, OPERATIONS = 4 };
enum { X, Y, DY, DX, WEIGHT, GRAD_WEIGHT, TENSORS };

typedef struct fixture {
    rk_program *program;
    rk_plan *plan;
    rk_storage *arena;
    rk_tensor *tensor[TENSORS];
} fixture;

static void drop(fixture *made) {
    rk_plan_free(made->plan);
    rk_program_free(made->program);
    rk_storage_release(made->arena);
    for (int i = 0; i < TENSORS; i++) rk_tensor_release(made->tensor[i]);
}

#define FIXTURE __attribute__((cleanup(drop))) fixture

static const rk_tensor *const *operand(const fixture *made, int i) {
    return (const rk_tensor *const *)&made->tensor[i];
}

static rk_status make(fixture *made, bool keeps, int region) {
    static const char *const names[OPERATIONS] = {"Tanh", "Linear", "Tanh", "Square"};
    for (int i = 0; i < TENSORS; i++) {
        const rk_shape *shape = RK_SHAPE(i < WEIGHT ? ROWS : WIDTH, WIDTH);
        RK_TRY(rk_tensor_new(&made->tensor[i], rk_cpu(), RK_DOUBLE, shape));
        RK_TRY(rk_fill(made->tensor[i], 0.125));
    }
    RK_TRY(rk_program_new(&made->program, 1, OPERATIONS, 1));
    rk_program *program = made->program;
    program->arena = &made->arena;
    program->keeps = keeps;
    program->outputs[0] = OPERATIONS;
    program->wants_gradient[0] = true;
    for (int k = 0; k < OPERATIONS; k++) {
        rk_call call = {.param = {made->tensor[WEIGHT]}, .grad_param = {made->tensor[GRAD_WEIGHT]}};
        RK_TRY(rk_layer_find(&call.layer, names[k]));
        RK_TRY(rk_program_add(program, &call, 1));
        program->operations[k].sources[0] = k;
        program->operations[k].region = region;
    }
    return RK_OK;
}

static rk_status schedule(fixture *made) {
    RK_TRY(rk_plan_start(&made->plan, made->program, operand(made, X)));
    RK_TRY(rk_pass_shapes(made->plan));
    return rk_pass_schedule(made->plan);
}

static rk_status step(fixture *made) {
    RK_TRY(rk_program_plan(made->program, operand(made, X)));
    RK_TRY(rk_program_forward(made->program, operand(made, X), &made->tensor[Y], NULL));
    RK_TRY(rk_program_plan_backward(made->program));
    return rk_program_backward(made->program, operand(made, DY), &made->tensor[DX], true, 1);
}

TEST(scheduling_gives_a_step_for_each_layer_and_port) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, true, 0));
    CHECK_OK(schedule(&made));
    CHECK(made.plan->forward_count == OPERATIONS + 1);
    CHECK(made.plan->step_count == 2 * (OPERATIONS + 1));
}

TEST(scheduling_skips_a_gradient_that_nobody_reads) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, true, 0));
    made.program->wants_gradient[0] = false;
    CHECK_OK(schedule(&made));
    const rk_step *last = &made.plan->steps[made.plan->step_count - 1];
    CHECK(last->kind == RK_STEP_BACKWARD && last->writes == 0);
    CHECK(made.plan->grad_inputs[0] == RK_NONE);
}

TEST(pruning_drops_a_repeated_step_that_nobody_reads) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, true, 1));
    made.program->outputs[0] = 3; /* the second Tanh, whose own output backward reads */
    CHECK_OK(schedule(&made));
    const int before = made.plan->step_count;
    CHECK_OK(rk_pass_prune(made.plan));
    CHECK(made.plan->step_count == before - 2); /* Linear and Square */
}

TEST(sharing_writes_to_the_port_and_works_in_place) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, false, 0));
    CHECK_OK(schedule(&made));
    CHECK_OK(rk_pass_share(made.plan));
    CHECK(made.plan->step_count == OPERATIONS);
    CHECK(rk_root_of(made.plan, 4)->home == RK_HOME_PORT);
    CHECK(rk_root_of(made.plan, 3) == rk_root_of(made.plan, 2));
    CHECK(rk_root_of(made.plan, 1) != rk_root_of(made.plan, 0));
}

TEST(a_chain_stops_at_a_layer_and_at_the_end_of_a_pass) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, true, 0));
    CHECK_OK(schedule(&made));
    CHECK_OK(rk_pass_chain(made.plan));
    CHECK(made.plan->steps[0].chained == 0 && made.plan->steps[2].chained == 2);
}

TEST(placing_reuses_the_room_of_a_dead_value) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, false, 0));
    CHECK_OK(schedule(&made));
    CHECK_OK(rk_pass_place(made.plan));
    CHECK(made.plan->arena_bytes == 2 * (int64_t)BYTES);
    CHECK(made.plan->values[3].place == made.plan->values[1].place);
}

TEST(a_warm_step_allocates_nothing) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, true, 1));
    CHECK_OK(step(&made));
    const int64_t before = rk_heap_allocations();
    CHECK_OK(step(&made));
    CHECK(rk_heap_allocations() == before);
}

static rk_status set_up(void *made) {
    *(fixture *)made = (fixture){0};
    return make(made, false, 0);
}

static rk_status attempt(void *made) {
    return step(made);
}

static double digest(void *made) {
    rk_tensor *const *tensor = ((fixture *)made)->tensor;
    return digest_of(tensor[Y]) + digest_of(tensor[DX]);
}

static void tear_down(void *made) {
    drop(made);
}

TEST(any_allocation_may_fail) {
    fixture made;
    CHECK(
        survives_allocation_failures(&(work){set_up, attempt, digest, tear_down, &made}, "a plan"));
}
