// Sound kernels and kernels with a planted fault, for one block of 64 threads.

#define KERNEL(name) extern "C" __global__ void name(const int* in, int* out)

KERNEL(reverse) {
    __shared__ int tile[64];
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}

KERNEL(warp_calls) {
    const int value = in[threadIdx.x];
    int* own = out + threadIdx.x;
    own[0 * 64] = __shfl_sync(~0u, value, 3, 8);
    own[1 * 64] = __shfl_up_sync(~0u, value, 5);
    own[2 * 64] = __shfl_down_sync(~0u, (double)value, 5, 16);
    own[3 * 64] = __shfl_xor_sync(~0u, value, 6);
    own[4 * 64] = __ballot_sync(~0u, value % 3 == 0);
    const unsigned peers = __match_any_sync(~0u, value % 3);
    own[5 * 64] = peers;
    own[6 * 64] = __reduce_add_sync(peers, value);
    own[7 * 64] = __syncthreads_count(value % 3 == 0);
}

extern "C" __global__ void __launch_bounds__(32) scale(float* values, float factor) {
    values[threadIdx.x] *= factor;
}

// Each thread reads what the one before it wrote, which would pass if threads ran in order.
KERNEL(missing_barrier) {
    __shared__ int tile[65];
    tile[threadIdx.x + 1] = in[threadIdx.x];
    out[threadIdx.x] = threadIdx.x ? tile[threadIdx.x] : in[63];
}

// This would pass if a warp's lanes ran in step.
KERNEL(missing_warp_barrier) {
    __shared__ int tile[64];
    tile[threadIdx.x] = in[threadIdx.x];
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

KERNEL(skipped_barrier) {
    if (threadIdx.x < 40) __syncthreads();
}

KERNEL(divergent_barriers) {
    if (threadIdx.x < 40) __syncthreads();
    else __syncthreads();
}

KERNEL(divergent_shuffle) {
    if (threadIdx.x % 2) out[threadIdx.x] = __shfl_up_sync(~0u, 1, 1);
    __syncthreads();
}

KERNEL(lane_outside_mask) { out[threadIdx.x] = __shfl_up_sync(0xffff, 1, 1); }

KERNEL(unset_shared) {
    __shared__ int sums[64];
    out[threadIdx.x] = atomicAdd(sums + threadIdx.x, 1);
}

KERNEL(global_overrun) { out[threadIdx.x + 1] = in[threadIdx.x]; }

template <typename T>
__device__ T* scratch() {
    __shared__ T tile[64];
    return tile;
}

KERNEL(shared_overrun) {
    int* volatile tile = scratch<int>();
    tile[threadIdx.x + 1] = in[threadIdx.x];
}
