// The kernels that find a device's ceilings. VECTOR is float, float4 or the like.
#pragma OPENCL FP_CONTRACT ON

// Touches every page, with values that no memory system can compress.
kernel void scramble(global float *data) {
    uint i = get_global_id(0);
    data[i] = 1.0f + (float)(i * 2654435761u >> 9) / 8388608.0f;
}

// In all three streams, neighbouring work items touch neighbouring vectors. That is coalesced on a GPU, and
// sequential on a CPU, which runs a group's items in turn.
kernel void stream_update(global VECTOR *data, float one) {
    data[get_global_id(0)] *= one;
}

kernel void stream_copy(global VECTOR *data, float one) {
    data[get_global_size(0) + get_global_id(0)] = data[get_global_id(0)];
}

kernel void stream_read(global VECTOR *data, float one) {
    size_t i = get_global_id(0), n = get_global_size(0);
    VECTOR sum = data[i] + data[i + n] + data[i + 2 * n] + data[i + 3 * n];
    // Never true, which the compiler cannot know, so it keeps the loads.
    if (ANY(sum < one)) data[i] = sum;
}

// Twelve independent chains hide the latency of a multiply-add, and fit in any device's registers.
#define CHAINS(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)
#define BEGIN(k) VECTOR x##k = start + k;
#define STEP(k) x##k = x##k * scale + shift;
#define GATHER(k) sum += x##k;
#define FOUR_STEPS CHAINS(STEP) CHAINS(STEP) CHAINS(STEP) CHAINS(STEP)

kernel void multiply_add(global VECTOR *data, float scale, float shift, int rounds) {
    VECTOR start = data[get_global_id(0)], sum = 0.0f;
    CHAINS(BEGIN)
    for (int round = 0; round < rounds; round++) { FOUR_STEPS FOUR_STEPS }
    CHAINS(GATHER)
    data[get_global_size(0) + get_global_id(0)] = sum;
}
