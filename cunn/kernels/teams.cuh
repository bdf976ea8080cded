/* Work along lines. A block is split into teams, one for each line, and a team's lanes take turns
 * along it. Where that leaves most of the GPU idle, each line is also cut into parts, one for each
 * blockIdx.y. All of it depends on the sizes alone, so results are the same on every run. */
#ifndef RK_CUNN_KERNELS_TEAMS_CUH
#define RK_CUNN_KERNELS_TEAMS_CUH

#include "kernels/launch.cuh"

/* Blocks enough to fill the largest GPUs. */
constexpr int FULL_GRID = 2048;

/* The least power of two that reaches `n`, or `most`, which is one too. */
static inline int power_of_two(int64_t n, int most) {
    int power = 1;
    while (power < n && power < most) power *= 2;
    return power;
}

struct teams {
    int64_t lines, length;
    int64_t share; /* of a line, in each part */
    int lanes, per_block, parts;
    bool across; /* neighbouring threads have neighbouring lines, which lie closer in memory */

    /* `lanes` is a power of two. */
    static teams of(int lanes, int64_t lines, int64_t length, bool across) {
        return {lines, length, length, lanes, THREADS / lanes, 1, across};
    }

    static teams for_lines(int64_t lines, int64_t length, bool across) {
        across &= lines > 1;
        const int side_by_side = across ? power_of_two(lines, lines < FULL_GRID ? 8 : 32) : 1;
        const int64_t wanted = rk_max(rk_ceil_div(length, 4), across ? 1 : rk_min(length, 32));
        return of(power_of_two(wanted, THREADS / side_by_side), lines, length, across);
    }

    int64_t blocks() const {
        return rk_ceil_div(lines, per_block);
    }

    /* Cuts the lines if that is worth a second launch to join the parts. */
    teams in_parts() const {
        const int64_t turns = length / lanes;
        if (turns < 32) return *this;
        teams cut = *this;
        cut.share = rk_ceil_div(turns, rk_max(1, rk_min(FULL_GRID / blocks(), turns / 8))) * lanes;
        cut.parts = int(rk_ceil_div(length, cut.share));
        return cut;
    }

    DEVICE int lane() const {
        return across ? threadIdx.x / per_block : threadIdx.x % lanes;
    }

    /* Teams past the last line have nothing to read, but must still join in fold and scan. */
    DEVICE int64_t line() const {
        return int64_t(blockIdx.x) * per_block +
               (across ? threadIdx.x % per_block : threadIdx.x / lanes);
    }

    DEVICE bool leads() const {
        return lane() == 0 && line() < lines;
    }

    /* This block's part is [begin(), end()). A lane takes first(), first() + lanes, and so on. */
    DEVICE int64_t begin() const {
        return blockIdx.y * share;
    }

    DEVICE int64_t end() const {
        return rk_min(length, begin() + share);
    }

    DEVICE int64_t first() const {
        return line() < lines ? begin() + lane() : length;
    }

    /* Gives every lane the combination of all the lanes' values. */
    template <class T, class Combine> DEVICE T fold(T value, Combine combine) const {
        __shared__ T slot[THREADS];
        const int self = threadIdx.x, mine = lane(), apart = across ? per_block : 1;
        slot[self] = value;
        __syncthreads();
        for (int half = lanes / 2; half > 0; half /= 2) {
            if (mine < half) slot[self] = combine(slot[self], slot[self + half * apart]);
            __syncthreads();
        }
        value = slot[self - mine * apart];
        __syncthreads();
        return value;
    }

    template <class T> DEVICE T sum(T value) const {
        return fold(value, [](T a, T b) { return a + b; });
    }

    /* Gives each lane the combination of `carry` and the values up to its own. `carry` becomes
     * what the last lane gets. */
    template <class T, class Combine> DEVICE T scan(T &carry, T value, Combine combine) const {
        __shared__ T slot[THREADS];
        const int self = threadIdx.x, mine = lane(), apart = across ? per_block : 1;
        slot[self] = value = mine == 0 ? combine(carry, value) : value;
        __syncthreads();
        for (int back = 1; back < lanes; back *= 2) {
            if (mine >= back) value = combine(slot[self - back * apart], value);
            __syncthreads();
            slot[self] = value;
            __syncthreads();
        }
        carry = slot[self + (lanes - 1 - mine) * apart];
        __syncthreads();
        return value;
    }
};

/* The whole block as one team. */
static DEVICE teams whole_block() {
    return {1, THREADS, THREADS, THREADS, 1, 1, false};
}

/* Two sums made in one pass. */
struct two_sums {
    double first, second;

    DEVICE two_sums operator+(two_sums other) const {
        return {first + other.first, second + other.second};
    }
};

/* An rk_fold, as a function. */
template <class T> struct reducer {
    rk_fold fold;

    DEVICE T identity() const {
        if (fold == RK_FOLD_SUM || fold == RK_FOLD_PRODUCT) return fold == RK_FOLD_PRODUCT;
        if constexpr (std::is_integral_v<T>)
            return fold == RK_FOLD_MAX ? INT64_MIN : INT64_MAX;
        else
            return fold == RK_FOLD_MAX ? -INFINITY : INFINITY;
    }

    DEVICE T operator()(T a, T b) const {
        if (fold == RK_FOLD_SUM) return a + b;
        if (fold == RK_FOLD_PRODUCT) return a * b;
        return (fold == RK_FOLD_MAX ? a < b : a > b) || b != b ? b : a;
    }
};

#endif
