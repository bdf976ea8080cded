/* The random numbers of the hashed_dropout kernel, for every device. It is included like scalar.h.
 * Each is a hash of the seed and of the element's place, so any part can be drawn again. */

/* 64 bits for each line, by the finaliser of SplitMix64. */
RK_INLINE uint64_t line_key(int64_t seed, int64_t line) {
    uint64_t z = ((uint64_t)seed << 32) + (uint64_t)line + 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

/* Whether an element of a line survives, with a probability of `survivors` / 2^31. The hash is the
 * finaliser of MurmurHash3, which needs only 32-bit lanes. */
RK_INLINE bool survives(uint64_t key, uint32_t column, uint32_t survivors) {
    uint32_t h = column + (uint32_t)key;
    h = (h ^ h >> 16) * 0x85ebca6bU + (uint32_t)(key >> 32);
    h = (h ^ h >> 13) * 0xc2b2ae35U;
    return (h ^ h >> 16) >> 1 < survivors;
}
