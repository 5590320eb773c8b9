// Each check counts the words that are right, so that a kernel which never ran cannot pass.

#define VECTORS_PER_ITEM 16

// No two words of a buffer are alike, so a wrong address shows. memory.rs has the same function.
uint4 pattern(uint vector, uint seed, uint mask) {
    uint4 word = ((uint4)(vector * 4) + (uint4)(0, 1, 2, 3) + seed) * 0x9e3779b1u;
    return word ^ (word >> 15) ^ mask;
}

kernel void fill(global uint4 *memory, uint seed, uint mask) {
    for (uint step = 0; step < VECTORS_PER_ITEM; step++) {
        uint vector = get_global_id(0) + step * get_global_size(0);
        memory[vector] = pattern(vector, seed, mask);
    }
}

kernel void check_pattern(global const uint4 *memory, global uint *right, uint seed, uint mask) {
    int4 count = 0;
    for (uint step = 0; step < VECTORS_PER_ITEM; step++) {
        uint vector = get_global_id(0) + step * get_global_size(0);
        // A comparison of vectors gives -1 where it holds.
        count -= memory[vector] == pattern(vector, seed, mask);
    }
    atomic_add(right, count.x + count.y + count.z + count.w);
}

// Each work item computes 4 by 4 elements of c = a * b.
#define MULTIPLY(name, T, T4) \
    kernel void name(global T *c, global const T *a, global const T *b, uint size) { \
        uint column = get_global_id(0) * 4, row = get_global_id(1) * 4; \
        T4 sums[4] = {(T4)(0), (T4)(0), (T4)(0), (T4)(0)}; \
        for (uint k = 0; k < size; k++) { \
            T4 factors = vload4(0, b + k * size + column); \
            for (uint line = 0; line < 4; line++) sums[line] += a[(row + line) * size + k] * factors; \
        } \
        for (uint line = 0; line < 4; line++) vstore4(sums[line], 0, c + (row + line) * size + column); \
    }

MULTIPLY(multiply_integers, uint, uint4)
MULTIPLY(multiply_floats, float, float4)

// The answers repeat every `rows` rows and `columns` columns. Each element is spoilt once it has been checked, so that
// the next product must write it again.
kernel void check_product(global uint *c, global const uint *answers, global uint *right, uint size, uint rows, uint columns) {
    uint column = get_global_id(0), count = 0;
    for (uint row = 0; row < size; row++) {
        uint answer = answers[row % rows * columns + column % columns];
        count += c[row * size + column] == answer;
        c[row * size + column] = ~answer;
    }
    atomic_add(right, count);
}
