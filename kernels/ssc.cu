// Sparse subspace clustering in the plane: a batch of non-negative elastic nets, solved by
// accelerated projected gradient.
//
// A warp takes one problem (a pair of markers in a sample) and each lane one of its points.
// The Gram matrix has rank 2, so a lane needs only its own weights, which stay in registers,
// and the points, which the warp reads from shared memory as broadcasts.

constexpr int LANDMARKS = 32;
constexpr int PROBLEMS_PER_BLOCK = 4;

// points: (count, LANDMARKS, 2). result: (count, LANDMARKS, LANDMARKS), a column per point.
// Block: (LANDMARKS, PROBLEMS_PER_BLOCK).
extern "C" __global__ void represent(const double* __restrict__ points, int count,
                                     double sparsity, double ridge, int steps,
                                     double* __restrict__ result) {
    __shared__ double shared_x[PROBLEMS_PER_BLOCK][LANDMARKS];
    __shared__ double shared_y[PROBLEMS_PER_BLOCK][LANDMARKS];
    const int lane = threadIdx.x;
    const long long problem = (long long)blockIdx.x * PROBLEMS_PER_BLOCK + threadIdx.y;
    if (problem < count) {
        shared_x[threadIdx.y][lane] = points[(problem * LANDMARKS + lane) * 2];
        shared_y[threadIdx.y][lane] = points[(problem * LANDMARKS + lane) * 2 + 1];
    }
    __syncthreads();
    if (problem >= count) return;
    // Volatile, or the compiler hoists all 64 points into registers and spills the weights.
    const volatile double* x = shared_x[threadIdx.y];
    const volatile double* y = shared_y[threadIdx.y];

    double weights[LANDMARKS], ahead[LANDMARKS];
    double xx = 0, xy = 0, yy = 0;
#pragma unroll
    for (int j = 0; j < LANDMARKS; ++j) {
        const double xj = x[j], yj = y[j];
        xx += xj * xj;
        xy += xj * yj;
        yy += yj * yj;
        weights[j] = ahead[j] = 0;
    }
    const double half_gap = (xx - yy) / 2;
    const double rate = 1 / ((xx + yy) / 2 + sqrt(half_gap * half_gap + xy * xy) + ridge);
    const double root = sqrt(ridge * rate);
    const double momentum = (1 - root) / (1 + root);

    const double own_x = x[lane], own_y = y[lane];
    double next_x = -own_x, next_y = -own_y;
    for (int step = 0; step < steps; ++step) {
        const double miss_x = next_x, miss_y = next_y;
        next_x = -own_x;
        next_y = -own_y;
#pragma unroll
        for (int j = 0; j < LANDMARKS; ++j) {
            const double xj = x[j], yj = y[j];
            const double slope = xj * miss_x + yj * miss_y + ridge * ahead[j] + sparsity;
            double weight = ahead[j] - rate * slope;
            weight = (weight > 0 && j != lane) ? weight : 0;
            ahead[j] = weight + momentum * (weight - weights[j]);
            weights[j] = weight;
            next_x += ahead[j] * xj;
            next_y += ahead[j] * yj;
        }
    }
#pragma unroll
    for (int j = 0; j < LANDMARKS; ++j) {
        result[(problem * LANDMARKS + j) * LANDMARKS + lane] = weights[j];
    }
}
