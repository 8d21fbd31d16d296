// From seeds to outlines. A warp takes a seed and each lane a ray, so all that the rays share goes
// through shuffles. backends/numpy/rays.py and outline.py do the same, ray by ray.

#include "segment.cuh"

constexpr int PROBES = RAYS / 2;

// As in backends/protocol/segment.py, which explains each.
struct Rules {
    int inside, around, reach, smallest, contrast, clear, faint, largest, rough, haze;
    int first_edge, edge, dim, unlike, far, waist, doubt, high, no_waist, flat, low, convex, hollow;
};

struct Seed {
    int y, x, level, base;
};

__device__ inline Seed load_seed(const int* seeds, const int* levels, int index) {
    return {seeds[2 * index], seeds[2 * index + 1], levels[2 * index], levels[2 * index + 1]};
}

// The value of the lane `shift` further round a group of `lanes`.
__device__ inline int turned(int value, int shift, int lanes) {
    const int lane = threadIdx.x;
    return __shfl_sync(ALL_LANES, value, (lane & ~(lanes - 1)) | ((lane + shift) & (lanes - 1)));
}

// Half a warp takes a seed.
extern "C" __global__ void probe(const unsigned short* fine_pixels,
                                 const unsigned short* smooth_pixels, int height, int width,
                                 const int* __restrict__ seeds, int count,
                                 const int* __restrict__ directions,
                                 const int* __restrict__ rule_values, int* levels) {
    const Rules& rules = *reinterpret_cast<const Rules*>(rule_values);
    const Image fine{fine_pixels, height, width}, smooth{smooth_pixels, height, width};
    const int ray = threadIdx.x % PROBES;
    const int index = (blockIdx.x * blockDim.y + threadIdx.y) * 2 + threadIdx.x / PROBES;
    const int seed = min(index, count - 1);  // spare lanes still take part in the shuffles
    const int y = seeds[2 * seed] * ONE, x = seeds[2 * seed + 1] * ONE;
    const int dy = directions[4 * ray], dx = directions[4 * ray + 1];

    int high = 0, low = BRIGHTEST, rank = 0;
    for (int k = 0; k <= rules.inside; ++k) high = max(high, fine.nearest(y + k * dy, x + k * dx));
    for (int k = rules.around; k > rules.inside; k -= 2)
        low = min(low, fine.nearest(y + k * dy, x + k * dx));
    for (int other = 0; other < PROBES; ++other) rank += turned(low, other, PROBES) <= low;
    const int level = group_sum(high, PROBES) / PROBES;
    const int darkest = group_min(rank >= 3 ? low : BRIGHTEST, PROBES);
    const int background = group_min(rank >= 8 ? low : BRIGHTEST, PROBES);
    const int shallowest = group_min(rank >= 12 ? low : BRIGHTEST, PROBES);
    const int needed = min(rules.contrast + (darkest * rules.haze >> 8), rules.clear);
    const bool stands = level - shallowest >= max(rules.contrast, (level - darkest) >> 3) &&
                        smooth.nearest(y, x) - darkest >= needed && level < DEBRIS;
    if (index < count && ray < 2) levels[2 * seed + ray] = !stands ? 0 : ray ? background : level;
}

// How far along a ray the light falls to `cut`, given that it does so near step `k`.
__device__ inline int crossing(const Image& fine, int y, int x, int dy, int dx, int k, int cut) {
    const int before = fine.between(y + (k - 1) * dy, x + (k - 1) * dx);
    const int after = fine.between(y + k * dy, x + k * dx);
    return (k - 1) * ONE + min(max(before - cut, 0) * ONE / max(before - after, 1), 3 * ONE / 2);
}

// Whether two seeds lie in one nucleus. The whole warp calls it: the lower half looks at the shape
// cut at `high`, and the upper half at the shape cut at `low`.
__device__ inline bool joined(const Image& fine, const Image& smooth, Seed a, Seed b,
                              const int* directions, const Rules& rules) {
    const int y = (a.y + b.y) * (ONE / 2), x = (a.x + b.x) * (ONE / 2);
    const int apart_y = a.y - b.y, apart_x = a.x - b.x, base = min(a.base, b.base);
    const int ends = smooth.at(a.y, a.x) + smooth.at(b.y, b.x) - 2 * base;
    const int sag = 256 - 512 * max(smooth.between(y, x) - base, 0) / max(ends, 1);
    if (sag > rules.hollow || max(abs(apart_y), abs(apart_x)) > rules.reach) return false;
    const int lower = min(a.level, b.level) - base, upper = max(a.level, b.level) - base;
    const int apart = apart_y * apart_y + apart_x * apart_x;
    const int doubt = sag + rules.unlike * (upper - lower) / upper +
                      rules.far * apart / (rules.reach * rules.reach);

    const bool high = threadIdx.x < PROBES;
    const int ray = threadIdx.x % PROBES, dy = directions[4 * ray], dx = directions[4 * ray + 1];
    const int cut = base + (lower * (high ? rules.high : rules.low) >> 8);
    int k = 1;
    while (k <= rules.around && fine.nearest(y + k * dy, x + k * dx) >= cut) ++k;
    const bool closed = group_max(k, PROBES) <= rules.around;
    const int radius = max(crossing(fine, y, x, dy, dx, k, cut), ONE) >> 2;
    const int before = turned(radius, -2, PROBES), after = turned(radius, 2, PROBES);
    const int notch = max(362 * before * after / ((before + after) * radius) - 256, 0);

    const int side = dy * apart_x - dx * apart_y;
    const bool sideways = 2 * side * side >= ONE * ONE * apart;
    const int left = group_max(!high || (sideways && side > 0) ? notch : 0, PROBES);
    const int right = group_max(sideways && side < 0 ? notch : 0, PROBES);
    const int waist = max(left, right) - abs(left - right) / 4;
    const bool one = high ? (closed && waist <= rules.no_waist && sag <= rules.flat) ||
                                doubt + (min(waist, 128) * rules.waist >> 8) <= rules.doubt
                          : closed && left <= rules.convex;
    return __any_sync(ALL_LANES, one);
}

__device__ inline int floor_divide(long long top, long long bottom) {
    return (top < 0 ? top - bottom + 1 : top) / bottom;
}

// `shapes` starts as zeros. Seeds outside y0..y1, x0..x1 are left out.
extern "C" __global__ void outline(const unsigned short* fine_pixels,
                                   const unsigned short* smooth_pixels, const int* basin_pixels,
                                   int height, int width, const int* __restrict__ seeds,
                                   const int* __restrict__ levels, int count, int y0, int y1,
                                   int x0, int x1, const int* __restrict__ directions,
                                   const int* __restrict__ rule_values, int* shapes) {
    const Rules& rules = *reinterpret_cast<const Rules*>(rule_values);
    const Image fine{fine_pixels, height, width}, smooth{smooth_pixels, height, width};
    const Plane<int> basins{basin_pixels, height, width};
    const int lane = threadIdx.x, index = blockIdx.x * blockDim.y + threadIdx.y;
    if (index >= count) return;
    const Seed seed = load_seed(seeds, levels, index);
    if (seed.level == 0 || seed.y < y0 || seed.y >= y1 || seed.x < x0 || seed.x >= x1) return;

    const int dy = directions[2 * lane], dx = directions[2 * lane + 1];
    int y = seed.y * ONE, x = seed.x * ONE, limit = rules.reach, radius = 0;
    int cut = seed.base + ((seed.level - seed.base) * rules.first_edge >> 8);
    // Each lane remembers one verdict of `joined`, for the whole warp.
    int judged = -1, verdicts = 0;
    bool was_one = false;

    // Every other ray finds the nucleus's middle and its mean light; then all find its rim.
    for (int stride = 2; stride > 0; --stride) {
        const bool cast = lane % stride == 0;
        const int dark = cut - ((cut - seed.base) * rules.dim >> 8);
        int end = 1, light = 0, weight = 0;  // `end` is the step after the last lit one
        bool going = cast, walled = false;
        for (int k = 1; k <= limit && __any_sync(ALL_LANES, going); ++k) {
            const int py = y + k * dy, px = x + k * dx, value = going ? fine.nearest(py, px) : 0;
            going = going && (value >= cut || smooth.nearest(py, px) >= dark);
            const int other = going ? basins.nearest(py, px) - 1 : -1;
            const bool foreign = other >= 0 && other != index && levels[2 * other] > 0;
            for (unsigned waiting = __ballot_sync(ALL_LANES, foreign); waiting;) {
                const int next = __shfl_sync(ALL_LANES, other, __ffs(waiting) - 1);
                bool one;
                if (__any_sync(ALL_LANES, judged == next)) {
                    one = __any_sync(ALL_LANES, judged == next && was_one);
                } else {
                    const Seed rival = load_seed(seeds, levels, next);
                    one = joined(fine, smooth, seed, rival, directions, rules);
                    const int lead = smooth.at(rival.y, rival.x) - smooth.at(seed.y, seed.x);
                    if (one && (lead > 0 || (lead == 0 && next > index))) return;
                    if (lane == verdicts++ % WARP) judged = next, was_one = one;
                }
                if (other == next && !one) going = false, walled = value >= cut && end == k;
                waiting &= ~__ballot_sync(ALL_LANES, other == next);
            }
            if (going && value >= cut) end = k + 1, light += k * value, weight += k;
        }
        radius = walled || end > limit ? end * ONE - 3 * ONE / 4
                                       : crossing(fine, y, x, dy, dx, end, cut);
        if (stride == 1) break;

        const int mean = (seed.level + group_sum(light, WARP)) / (1 + group_sum(weight, WARP));
        cut = seed.base + ((mean - seed.base) * rules.edge >> 8);
        const long long r = cast ? radius >> 4 : 0, mass = 24 * (1 + group_sum(r * r, WARP));
        const int down = floor_divide(group_sum(r * r * r * dy, WARP), mass);
        const int across = floor_divide(group_sum(r * r * r * dx, WARP), mass);
        y += down, x += across;
        limit -= (max(abs(down), abs(across)) + ONE - 1) / ONE;
    }

    const int before = turned(radius, -1, WARP), after = turned(radius, 1, WARP);
    const int median = max(min(before, radius), min(max(before, radius), after));
    radius = (turned(median, -1, WARP) + 2 * median + turned(median, 1, WARP)) >> 2;
    const int area = group_sum((radius >> 4) * (radius >> 4), WARP);
    const int bend = turned(radius, -2, WARP) - 2 * radius + turned(radius, 2, WARP);
    const int bends = group_sum(abs(bend), WARP), total = group_sum(radius, WARP);
    const bool shapely = area <= rules.largest && bends * 256 <= total * rules.rough;
    if (area < rules.smallest || (seed.level - seed.base < rules.faint && !shapely)) return;
    int* shape = shapes + (long long)index * (2 + RAYS);
    if (lane < 2) shape[lane] = lane ? x : y;
    shape[2 + lane] = radius;
}
