// What the lanes of a warp do together: shuffles and votes.

namespace emu {
// Waits for the lanes in `mask`, then runs each(own record, all records, lane) for every one.
// The records of absent lanes are null.
template <auto each, class Record>
Record together(unsigned mask, Record own) {
    auto operation = [](void** records) {
        for (int lane = 0; lane < LANES; lane++) {
            if (records[lane]) each(*(Record*)records[lane], (Record**)records, lane);
        }
    };
    emu_collective(mask, operation, &own);
    return own;
}

enum class Shuffle { BY_INDEX, UP, DOWN, XOR };

template <class T>
struct Exchange {
    T given;
    T received;
    int step;
    int width;
};

template <class T, Shuffle mode>
void exchange(Exchange<T>& own, Exchange<T>** all, int lane) {
    const bool is_power_of_two = own.width > 0 && (own.width & (own.width - 1)) == 0;
    if (!is_power_of_two || own.width > LANES) emu_fail("shuffle width %d", own.width);
    const int first = lane / own.width * own.width;
    const int step = own.step & (LANES - 1);
    int source = first + step % own.width;
    if (mode == Shuffle::UP) source = lane - step;
    if (mode == Shuffle::DOWN) source = lane + step;
    if (mode == Shuffle::XOR) source = lane ^ step;
    if (source >= first + own.width || (mode == Shuffle::UP && source < first)) source = lane;

    if (all[source]) {
        own.received = all[source]->given;
    } else {
        memset(&own.received, 0xff, sizeof(T));  // undefined on a GPU
    }
}

struct Vote {
    bool given;
    unsigned ballot;
};

inline void tally(Vote& own, Vote** all, int) {
    for (int lane = 0; lane < LANES; lane++) {
        if (all[lane] && all[lane]->given) own.ballot |= 1u << lane;
    }
}

inline void nothing(int&, int**, int) {}
}  // namespace emu

#define EMU_SHUFFLE(name, mode)                                                         \
    template <class T>                                                                  \
    T name(unsigned mask, T value, int step, int width = emu::LANES) {                  \
        const emu::Exchange<T> own{value, value, step, width};                          \
        return emu::together<emu::exchange<T, emu::Shuffle::mode>>(mask, own).received; \
    }
EMU_SHUFFLE(__shfl_sync, BY_INDEX)
EMU_SHUFFLE(__shfl_up_sync, UP)
EMU_SHUFFLE(__shfl_down_sync, DOWN)
EMU_SHUFFLE(__shfl_xor_sync, XOR)

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return emu::together<emu::tally>(mask, emu::Vote{predicate != 0, 0}).ballot;
}
inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}
inline int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}
inline void __syncwarp(unsigned mask = ~0u) {
    emu::together<emu::nothing>(mask, 0);
}
