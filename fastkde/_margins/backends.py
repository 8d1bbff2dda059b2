"""The inner loops. See "Range", "Rounding" and "Pruned tiles" in docs/accuracy.md."""

# How far, in powers of two, a term may rise above its point's offset before the offset is raised.
# That makes raising rare, and leaves float32, which ends at 2^128, room for any number of terms.
HEADROOM = 24.0

# No term found from differences is above 1. So once all of a group's offsets are within the
# headroom of 0, the CPU adds tiles in units of 1 and watches nothing. With no tree, whose bounds
# are measured from the offsets, it allows this much. A total then stays under 2^64 times the number
# of samples, and a term that float32 flushes to 0 is under 2^-62 of it.
UNPRUNED_HEADROOM = 64.0

# A GPU adds most float32 tiles without watching their terms, and keeps a tile's sum if it is at
# most this, in units of the offset. A span has at most 2^22 tiles, so a total stays under 2^86.
# It is then under 2^-40 of a new term that raises the offset so far that the total is flushed to 0.
LARGEST_PART = 2.0**64

# Such a tile may start each squared distance at the offset, which can be 64 below the exponent.
# Each axis then rounds a term by up to 2.7e-6 more, and so many stay within the exponential's
# share of the least rtol that float32 serves, 2e-5.
MOST_AXES_AFTER_AN_OFFSET = 4

# Distances add up in runs of this many axes, which keeps their rounding from growing with d.
# The model of a dot product's error assumes it.
AXES_PER_RUN = 32

# A tile's terms are added plainly, and tiles with compensation, so these bound a sum's rounding.
CPU_TILE = 384  # samples; a whole number of blocks of every shape
GPU_TILE = 64  # samples for each thread; a whole number of warps

# A second product adds up runs of this many samples in registers, and then the runs of a tile.
# It is a whole number of blocks of every shape, and `SUMMING_ROUNDINGS` assumes it.
SAMPLES_PER_RUN = 48

# The same in the library's product, which may add a run's terms in any order.
SAMPLES_PER_LIBRARY_RUN = 256

# Float32 holds this, and TF32 and bfloat16 round it to 1. It rides through each of the library's
# products, and shows whether the user has let them use such arithmetic.
CANARY = 1 + 2.0**-12

# The part of a point's unspent error budget that one skipped node may take.
# Any share up to 1 keeps the bound. A small one leaves some for the nodes that follow.
SKIP_SHARE = 1 / 32

# The same for the rounding of one leaf that is summed in float32.
FAR_SHARE = 1 / 4

# A far term's relative error, apart from its exponent's: `FAR_EXP_ERROR` and 58 half-ulps of
# float32 to evaluate and add it on the CPU, or 2 ulps and 64 additions on a GPU.
FAR_EXP_ERROR = 4e-6
FAR_FIXED_ERROR = 8e-6

# That error is charged as if each sample had at least 2^-this of its leaf's weight. A lighter one's
# exponent rounds worse, but its term is smaller by far more, and is charged as if it had just that.
FAR_WEIGHT_RANGE = 20.0

# The parts of a far term's exponent add up to less than this, so their error is of first order.
LARGEST_FAR_EXPONENT = 1000.0

# A node's bound is cut off at 2 to this power, in units of the offset, to stay finite in float32.
# Terms are at most 2^HEADROOM in those units, so no budget comes near it.
LARGEST_BOUND_EXPONENT = 100.0

# Beyond this v a profile's polynomial could overflow, and is held constant. The envelope is 2^-v.
FARTHEST_POLYNOMIAL = 1e4

# Beyond this u a derivative's powers of it could overflow, and meet an envelope of 0.
# They are taken as 0 there.
FARTHEST_POWER = 1e15

# Only a far pair's polynomials can multiply to more than this over the axes. Its term is taken as
# 0, before they overflow.
LARGEST_FACTOR = 1e250

# A compact product kernel raises smaller terms to this, so that inside its support they stay
# above 0. Times the lightest weight that such a loop is given, 2^-300, it is still a normal float.
SMALLEST_FACTOR = 2.0**-500

# A direction is u / |u|. Dividing by at least this makes it 0, not NaN, where u is 0.
SMALLEST_DIVISOR = 1e-300

# A small job's offset starts at the most negative float. A logarithm below this means that the
# squared distances overflowed or nearly did, and the job is left to the planner.
LOWEST_USABLE_LOG = -1e300

# Tensor cores truncate at every step of 16 axes. With more steps than this, the products of the
# residuals get an accumulator of their own, so that they add no truncations to the large one.
MOST_STEPS_IN_ONE_ACCUMULATOR = 2

# Coordinates are cut off here for tensor cores, as float16 ends at 65,504.
# A sample so far out keeps its own norm, and so adds nothing.
FARTHEST_FLOAT16 = 3e4


# The moment tree

# Within reach, a slip moves r^2 by at most twice itself. The other half covers rounding r^2, and
# the reference's own.
BLUR_PER_SLIP = 4

# A group so far from the centre that its edge is blurred by more than this is not summed.
MOST_BLUR = 1e-3

# In eps, for each degree and once more: forming a feature of a point and one of a sample,
# multiplying by them, and adding up the lanes.
MOMENT_ROUNDINGS = 8


# Local series

# In eps, for each term of a series: a power of a sample's offset, and a step of Horner's rule.
SERIES_ROUNDINGS = 2

# In slips, times a sample's distance: the slip itself, and the rounding of the exponent.
SLIPS_PER_EXPONENT = 2

# In a batch, the CPU first adds a point's terms as they are, and those under 2^-1022 are lost.
# Beside a sum of this size they cannot show, even times a higher-order kernel's polynomial. A
# smaller sum is found again, in units of its largest term.
FAINTEST_PLAIN_SUM = 2.0**-500
