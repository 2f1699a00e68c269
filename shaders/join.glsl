// The operators of reductions and scans, on the bits of reals or integers, and the keys by which values are ranked.

// The identity element of join(), which a reduction starts from.
uint identity(int kind, bool integers) {
    switch (kind) {
    case TERN_REDUCE_MAX:
        return integers ? SIGN_BIT : BITS(-INFINITY);
    case TERN_REDUCE_MIN:
        return integers ? ~SIGN_BIT : BITS(INFINITY);
    case TERN_REDUCE_PRODUCT:
        return integers ? 1U : BITS(1.0F);
    default:
        return 0U;
    }
}

uint join(int kind, bool integers, uint a, uint b) {
    switch (kind) {
    case TERN_REDUCE_MAX:
        return integers ? uint(max(int(a), int(b))) : BITS(max_or_nan(REAL(a), REAL(b)));
    case TERN_REDUCE_MIN:
        return integers ? uint(min(int(a), int(b))) : BITS(min_or_nan(REAL(a), REAL(b)));
    case TERN_REDUCE_PRODUCT:
        return integers ? a * b : BITS(REAL(a) * REAL(b));
    default:
        return integers ? a + b : BITS(REAL(a) + REAL(b));
    }
}

// A candidate is a key, whose bits order as its value does, and a position, of which the lower wins a tie.
#define NO_CANDIDATE uvec2(0U, ~SIGN_BIT)

// Maps a value to an unsigned number with the same order. Both zeros get one key, and a NaN gets the highest.
uint sort_key(uint x, bool integers) {
    if (integers) {
        return x ^ SIGN_BIT;
    }
    if (is_nan(REAL(x))) {
        return ~0U;
    }
    return x >= SIGN_BIT ? SIGN_BIT - (x - SIGN_BIT) : SIGN_BIT + x;
}

// The best candidate always has the highest key, so arg-min inverts them.
uvec2 candidate_for(int kind, bool integers, uint x, int position) {
    uint key = sort_key(x, integers);
    return uvec2(kind == TERN_REDUCE_ARG_MAX ? key : ~key, uint(position));
}

bool precedes(uvec2 a, uvec2 b) {
    return a.x > b.x || (a.x == b.x && a.y < b.y);
}

// Like join(), but for arg-max and arg-min too. Those keep a candidate; the other kinds keep a value in x.
uvec2 join_pairs(int kind, bool integers, uvec2 a, uvec2 b) {
    if (kind >= TERN_REDUCE_ARG_MAX) {
        return precedes(a, b) ? a : b;
    }
    return uvec2(join(kind, integers, a.x, b.x), 0U);
}
