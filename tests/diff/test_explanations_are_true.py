"""Whatever an explanation states as measured must hold in the data, whichever pattern it names.

Random tensors get one or two random faults. NumPy then checks every sentence and every piece of evidence. A sentence
that no check knows fails the test, so a new claim needs a new check.
"""

import os
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

SEEDS = int(os.environ.get("KERNELSCOPE_TEST_SEEDS", "12"))
LARGE_SEEDS = max(SEEDS // 12, 1)
# These are summed in floats on the host, and stay on a device.
LARGE = [(260, 512), (1031, 136), (3, 90, 500), (2, 8, 130, 64)]
NOISE = {"bfloat16": 2.0**-9, "float16": 2.0**-12, "float32": 2.0**-20, "float64": 2.0**-20, "int32": 1e-6}
NUMBER = r"(-?(?:[\d.]+(?:e[-+]?\d+)?|inf|nan))"
INDEX = r"(\[[\d, ]*\])"


def random_box(x, rng):
    edges = [sorted(rng.choice(n + 1, 2, replace=False)) if rng.random() < 0.6 else (0, n) for n in x.shape]
    return tuple(slice(*pair) for pair in edges)


def along(x, rng, values):
    axis = rng.integers(x.ndim)
    return values(x.shape[axis]).reshape([-1 if i == axis else 1 for i in range(x.ndim)])


def per_block(x, rng, values):
    matrix, rows, columns = x.reshape(-1, x.shape[-1]), rng.choice([1, 16]), rng.choice([16, 32])
    spread = values(matrix.shape).repeat(rows, 0).repeat(columns, 1)
    return spread[: len(matrix), : x.shape[-1]].reshape(x.shape)


def assigned(x, where, value):
    x = x.copy()
    x[where] = np.broadcast_to(value, x.shape)[where]
    return x


def edge(x, rng):
    return np.any([index >= rng.integers(n // 2, n) for index, n in zip(np.indices(x.shape), x.shape, strict=True)], 0)


def tail(x, rng):
    return np.arange(x.size).reshape(x.shape) >= rng.integers(x.size)


def permuted(x, rng):
    axis = rng.integers(x.ndim)
    return x.take(rng.permutation(x.shape[axis]), axis)


def noise(x, rng):
    return rng.normal(0, np.nanmedian(abs(x)) + 1e-30, x.shape)


def turned(x, rng):
    first, second = x[..., : x.shape[-1] // 2 * 2 : 2], x[..., 1::2]
    pairs, x = (first + 1j * second) * np.exp(1j * rng.uniform(0, 1, second.shape)), x.copy()
    x[..., : x.shape[-1] // 2 * 2 : 2], x[..., 1::2] = pairs.real, pairs.imag
    return x


FAULTS = {
    "rotation": lambda x, rng, earlier: turned(x, rng),
    "factor": lambda x, rng, earlier: x * rng.choice([-1, 0.5, 1.1, 2, 300, 1e-3]),
    "slice_gain": lambda x, rng, earlier: x * along(x, rng, lambda n: rng.uniform(0.5, 2, n)),
    "one_gain": lambda x, rng, earlier: x * along(x, rng, lambda n: 1 + (np.arange(n) == rng.integers(n))),
    "block_gain": lambda x, rng, earlier: x * per_block(x, rng, lambda shape: rng.uniform(0.5, 2, shape)),
    "constant": lambda x, rng, earlier: x + noise(x, rng).flat[0],
    "slice_offset": lambda x, rng, earlier: x + along(x, rng, lambda n: rng.choice(noise(x, rng).ravel(), n)),
    "block_offset": lambda x, rng, earlier: x + per_block(x, rng, noise(x, rng).reshape),
    "zero_box": lambda x, rng, earlier: assigned(x, random_box(x, rng), 0),
    "zero_edge": lambda x, rng, earlier: assigned(x, edge(x, rng), 0),
    "zero_tail": lambda x, rng, earlier: assigned(x, tail(x, rng), 0),
    "dropout": lambda x, rng, earlier: x * (rng.random(x.shape) > rng.choice([0.01, 0.5, 0.99])),
    "flush": lambda x, rng, earlier: x * (abs(x) > np.nanquantile(abs(x), 0.3)),
    "stale_box": lambda x, rng, earlier: assigned(x, random_box(x, rng), earlier),
    "noisy_box": lambda x, rng, earlier: assigned(x, random_box(x, rng), x + noise(x, rng) / 4),
    "noisy_tail": lambda x, rng, earlier: x + tail(x, rng) * noise(x, rng),
    "fading": lambda x, rng, earlier: x + noise(x, rng) * along(x, rng, lambda n: 0.8 ** np.arange(n)),
    "strays": lambda x, rng, earlier: x + 9 * noise(x, rng) * (rng.random(x.shape) < rng.uniform(2, 30) / x.size),
    "nan": lambda x, rng, earlier: assigned(x, random_box(x, rng), rng.choice([np.nan, np.inf])),
    "overflow": lambda x, rng, earlier: assigned(x, abs(x) >= np.nanquantile(abs(x), 0.98), np.inf),
    "clip": lambda x, rng, earlier: x.clip(*np.nanquantile(x, [rng.choice([0, 0.1]), 0.9])),
    "shift": lambda x, rng, earlier: np.roll(x, rng.choice([-2, -1, 1, 3]), rng.choice([None, 0, x.ndim - 1])),
    "halves": lambda x, rng, earlier: np.roll(x, x.shape[-1] // 2, -1),
    "reverse": lambda x, rng, earlier: np.flip(x, rng.integers(x.ndim)),
    "slices": lambda x, rng, earlier: permuted(x, rng),
    "axes": lambda x, rng, earlier: x.transpose(rng.permutation(x.ndim)).reshape(x.shape),
    "residual": lambda x, rng, earlier: x + rng.choice([-1, 1]) * earlier,
    "function": lambda x, rng, earlier: x + np.nanmedian(abs(x)) * np.cos(earlier / earlier.std()) / 4,
    "lost_terms": lambda x, rng, earlier: 0.75 * x + 0.43 * np.nanstd(x) * rng.normal(size=x.shape),
    "unrelated": lambda x, rng, earlier: noise(x, rng) * rng.choice([1e-3, 1, 1e4]),
}


class Claims:
    """The two tensors as stored, and the checks of what is said about them."""

    def __init__(self, x, y, earlier, fault):
        self.x, self.y, self.earlier = (np.asarray(values, np.float64) for values in (x, y, earlier))
        self.evidence, self.noise = fault["evidence"], NOISE[y.dtype.name]
        self.finite = np.isfinite(self.y)
        self.scale = self.local_scale()
        self.error = np.where(self.finite, self.y - self.x, 0) / self.scale
        # Where nearly all elements are equal, any difference is wrong.
        self.least_wrong = 0 if np.count_nonzero(self.error) <= 12 else 1.5 * self.noise

    def local_scale(self):
        """Roughly that of docs/method.md. Checks that use it allow a factor of two."""
        width = next((n for n in np.cumprod(self.x.shape[::-1]) if n >= 16), self.x.size)
        sizes = abs(np.where(self.finite, self.x, 0)).reshape(-1, width)
        rows = 1.25 * sizes.sum(1, keepdims=True) / np.maximum((sizes > 0).sum(1, keepdims=True), 1)
        columns = np.maximum(1.25 * (sizes / np.maximum(rows, 1e-300)).mean(0), 1)
        rows = np.hypot(rows, 0.7 * np.median(rows[rows > 0]) if rows.any() else 1)
        return np.hypot(sizes, rows * columns).reshape(self.x.shape)

    def level(self, error, where=True):
        where = self.finite & where
        return np.sqrt(np.mean(error[where] ** 2)) if where.any() else 0

    def fits(self, predicted, where=True, scale=None):
        """The prediction leaves what the evidence says, and clearly less than the error was."""
        scale = self.scale if scale is None else scale
        left = self.level((self.y - predicted) / scale, where)
        assert left <= 2 * self.evidence.get("residual", 0.15) + 1e-6 or left < 3 * self.noise
        assert left < 0.95 * self.level((self.y - self.x) / np.minimum(scale, self.scale), where)

    def axis(self, noun):
        named = {"row": self.x.ndim - 2, "column": self.x.ndim - 1, "element": 0}
        return named[noun] if noun in named else int(re.match(r"axis-(\d)", noun)[1])

    def slices(self, noun):
        """Each element's slice."""
        flat = np.arange(self.x.size).reshape(self.x.shape)
        width = next((n for n in self.x.shape[::-1] if n > 1), 1)
        if block := re.fullmatch(r"block of (\d+) x (\d+)", noun):
            return flat // width // int(block[1]) * -(-width // int(block[2])) + flat % width // int(block[2])
        if noun.startswith("flattened"):
            return flat // width if noun.endswith("row") else flat
        return np.indices(self.x.shape)[self.axis(noun)]

    def box(self, text):
        """The elements that are surely in a box, and those that may be, as a long list is cut short."""
        sure, possible = np.ones((2, *self.x.shape), bool)
        for side in [] if text == "the whole tensor" else text.split(", in "):
            noun, ranges, more = re.fullmatch(r"(.+?)s? (\d[\d., ]*?)( and \d+ more)? of \d+", side).groups()
            ends = [[int(n) for n in part.split("..")] for part in ranges.split(", ")]
            listed = np.any([(self.slices(noun) >= part[0]) & (self.slices(noun) <= part[-1]) for part in ends], 0)
            sure &= listed
            possible &= listed | (bool(more) & (self.slices(noun) > ends[-1][-1]))
        return sure, possible

    def bounds_are_those_of(self, marked):
        places = np.argwhere(marked)
        assert (self.evidence["begin"], self.evidence["end"]) == (list(places.min(0)), list(places.max(0) + 1))


CHECKS = {}


def check(pattern):
    return lambda function: CHECKS.setdefault(re.compile(pattern), function)


def near(text, value, slack=0.0):
    digits = len(re.sub(r"e.*|\D", "", text).lstrip("0"))
    return float(text) == pytest.approx(value, rel=slack + 0.6 * 10.0 ** (1 - max(digits, 1)), abs=1e-6, nan_ok=True)


def about(text, level):
    return level / 2 - 1e-6 <= float(text) <= level * 2 + 1e-6


@check(rf"(The first bad element is|The first is|The worst is|At) {INDEX}: reference {NUMBER}, run {NUMBER}\.")
def an_element(c, kind, index, x, y):
    index = tuple(int(n) for n in re.findall(r"\d+", index))
    assert near(x, c.x[index], 0.004) and near(y, c.y[index], 0.004)
    if c.finite[index]:
        assert abs(c.error[index]) > min(c.least_wrong, 0.4 * abs(c.error).max())
    if kind != "At":
        assert list(index) == c.evidence["worst" if "worst" in kind else "first"]


@check(rf"(?:The|Where both are finite, the) run is the reference times {NUMBER}\.")
def a_factor(c, factor):
    assert near(factor, c.evidence["factor"])
    c.fits(c.x * c.evidence["factor"], scale=c.scale * abs(c.evidence["factor"]))
    x, y = (values[c.finite] / c.scale[c.finite] for values in (c.x, c.y))
    assert abs(x @ y) > 0.7 * np.sqrt((x @ x) * (y @ y))


@check(rf"The run is the reference plus {NUMBER}\.")
def an_offset(c, offset):
    assert near(offset, c.evidence["offset"])
    c.fits(c.x + c.evidence["offset"])


@check(rf"Each (.+) is (?:roughly )?the reference (times|plus) a \w+ of its own, from {NUMBER} to {NUMBER}\.")
def one_for_each_group(c, noun, model, low, high):
    groups, basis = c.slices(noun), (c.x if model == "times" else 1) / c.scale
    sums = [np.bincount(groups.ravel(), (basis * other).ravel()) for other in (c.error, basis)]
    values = sums[0] / np.maximum(sums[1], 1e-300) + (model == "times")
    bounds = [c.evidence[end + {"times": "_factor", "plus": "_offset"}[model]] for end in ("smallest", "largest")]
    assert near(low, bounds[0]) and near(high, bounds[1])
    values = values.clip(*bounds)[groups]
    if model == "times":
        c.fits(c.x * values, scale=c.scale * np.maximum(abs(values), 1))
    else:
        c.fits(c.x + values)
    assert values.max() - values.min() > 0.4 * (float(high) - float(low))


@check(r"It stands out of the noise only at .* of (\d+)\.")
def a_few_groups(c, count):
    groups = c.slices(c.evidence["per"])
    off = np.isin(groups, c.evidence["groups"])
    assert groups.max() + 1 == int(count) and c.level(c.error, off) > c.level(c.error, ~off)


@check(rf"That leaves an error of {NUMBER}\.")
def a_residual(c, residual):
    assert near(residual, c.evidence["residual"])


@check(r"The run holds (only zeros|zeros) in (.*)\.")
def zeros(c, only, text):
    sure, possible = np.any([c.box(part) for part in text.split("; and in ")], 0)
    assert not c.y[sure].any() and sure.sum() <= c.evidence["count"] <= (possible & (c.y == 0)).sum()
    if (sure == possible).all():
        c.bounds_are_those_of(sure)
    if only == "only zeros":
        assert not c.y[tuple(map(slice, c.evidence["begin"], c.evidence["end"]))].any()


@check(r"They form no one box, as in an L-shaped edge\.")
def two_boxes(c):
    assert c.evidence["boxes"] == 2
    assert c.evidence["count"] < np.prod(np.subtract(c.evidence["end"], c.evidence["begin"]))


@check(r"The run holds zeros at (\d+) elements? where the reference does not, within (.*)\.")
def scattered_zeros(c, count, text):
    lost = (c.y == 0) & (c.x != 0)
    assert lost.sum() == int(count) == c.evidence["count"] and c.box(text)[1][lost].all()
    c.bounds_are_those_of(lost)


@check(rf"The run is zero at (\d+) elements where the reference is small: {NUMBER} at most\.")
def flushed(c, count, largest):
    lost = (c.y == 0) & (c.x != 0)
    assert lost.sum() == int(count) == c.evidence["flushed_count"] and near(largest, abs(c.x[lost]).max())
    assert np.median(abs(c.x[lost])) < np.median(abs(c.x[c.y != 0]))


@check(r"The run has (\d+) NaN and (\d+) inf that the reference lacks, within (.*)\.")
def nonfinite(c, nans, infinities, text):
    assert np.isnan(c.y).sum() == int(nans) == c.evidence["nan_count"]
    assert np.isinf(c.y).sum() == int(infinities) == c.evidence["inf_count"]
    assert c.box(text)[1][~c.finite].all() and c.evidence["first"] == list(np.argwhere(~c.finite)[0])
    c.bounds_are_those_of(~c.finite)


@check(rf"In the reference their magnitude is {NUMBER} or more, and the others' {NUMBER} or less\.")
def overflow(c, broken, whole):
    assert near(broken, abs(c.x[~c.finite]).min()) and near(whole, abs(c.x[c.finite]).max())
    assert near(broken, c.evidence["threshold"])


@check(rf"The run stops at .* in (\d+) elements?, where the reference reaches a magnitude of {NUMBER}\.")
def clamped(c, count, largest):
    low, high = np.float32([c.evidence.get("lower", -np.inf), c.evidence.get("upper", np.inf)])
    x, y = c.x.astype(np.float32), c.y.astype(np.float32)
    cut = ((y == low) & (x < low)) | ((y == high) & (x > high))
    assert low <= y.min() and y.max() <= high and cut.sum() == int(count) == c.evidence["count"]
    assert float(largest) <= abs(x[cut]).max() * 1.001
    c.fits(c.x.clip(low, high))


@check(r"The run holds the reference's values \d+ .* (late|early): run\[i\] = reference\[i ([-+] \d+)\]\.")
def shifted(c, direction, step):
    shift, axis = c.evidence["shift"], c.evidence.get("axis")
    assert shift == -int(step.replace(" ", "")) and (shift > 0) == (direction == "late")
    if axis is None and "row" in c.line:
        shift *= next(n for n in c.x.shape[::-1] if n > 1)
    places = c.slices("flattened element") if axis is None else np.indices(c.x.shape)[axis]
    inside = (places - shift >= 0) & (places - shift <= places.max())
    c.fits(np.roll(c.x, shift, axis), inside, np.roll(c.scale, shift, axis))


@check(r"The (run|reference) holds the \w+, taken as .*")
def reordered_axes(c, holder):
    order = np.arange(c.x.size).reshape(c.evidence["shape"]).transpose(c.evidence["permutation"]).ravel()
    source = (order if holder == "run" else np.argsort(order)).reshape(c.x.shape)
    assert c.evidence["of"] != holder
    c.fits(c.x.ravel()[source], scale=c.scale.ravel()[source])


@check(r"The .*s (?:have their halves swapped|are reversed|are the reference's ).*|.* have moved \(run <- .*")
def reordered_slices(c):
    axis, group, kind = c.evidence.get("axis"), c.evidence["group"], c.evidence["kind"]
    shape = c.x.shape if axis is not None else (-1, next(n for n in c.x.shape[::-1] if n > 1))
    groups = np.arange(c.x.reshape(shape).shape[axis or 0]).reshape(-1, group)
    source = {
        "blocks": lambda: groups[c.evidence["permutation"]],
        "reversed": lambda: groups[:, ::-1],
        "swapped_halves": lambda: np.roll(groups, group // 2, 1),
        "interleaved": lambda: groups.reshape(len(groups), 2, -1).swapaxes(1, 2),
        "deinterleaved": lambda: groups.reshape(len(groups), -1, 2).swapaxes(1, 2),
    }[kind]().ravel()
    x, scale = (values.reshape(shape).take(source, axis or 0).reshape(c.x.shape) for values in (c.x, c.scale))
    c.fits(x, scale=scale)


@check(rf"(\d+) elements? of (\d+) \w+ wrong, and (?:the rest is noise|the next largest error is {NUMBER})\.")
def sparse(c, count, size, following):
    errors, count = np.sort(abs(c.error).ravel())[::-1], int(count)
    assert (count, int(size)) == (c.evidence["count"], c.x.size) and errors[count - 1] > c.least_wrong
    assert about(following, errors[count]) if following else errors[count] < 32 * c.noise


@check(rf"The error lies in (.*): {NUMBER} there, and {NUMBER} elsewhere\.")
def region(c, text, inside, outside):
    sure, possible = c.box(text)
    assert float(inside) > 1.5 * float(outside)
    if (sure == possible).all():
        assert about(inside, c.level(c.error, sure)) and about(outside, c.level(c.error, ~sure))
        c.bounds_are_those_of(sure)
    if "onset" in c.evidence:
        assert re.search(rf"s {c.evidence['onset']}\.\.\d+ of", text)


@check(r"It is largest at the start, and fades\.")
def fading(c):
    assert any(
        c.level(c.error, at < n / 8) > 3 * c.level(c.error, at > n / 2)
        for at, n in zip(np.indices(c.x.shape), c.x.shape, strict=True)
    )


@check(r"The error is (spread out|concentrated), and no move, factor or offset explains it\.")
def diffuse(c, spread):
    squares = np.sort(c.error.ravel() ** 2)[::-1]
    assert spread == "spread out" or squares[:32].sum() > 0.3 * squares.sum()
    if c.x.std() > 0 and c.y.std() > 0:
        assert c.evidence["correlation"] == pytest.approx(np.corrcoef(c.x.ravel(), c.y.ravel())[0, 1], abs=1e-4)


@check(rf"The run's correlation with the reference is {NUMBER}, and its size is {NUMBER} times the reference's\.")
def correlation(c, value, size):
    assert float(value) == pytest.approx(np.corrcoef(c.x.ravel(), c.y.ravel())[0, 1], abs=0.006)
    assert near(size, np.linalg.norm(c.y) / np.linalg.norm(c.x))


@check(rf"With rows scaled alike, the error's cosine is {NUMBER} with the reference, and only {NUMBER} .*")
def independence(c, with_reference, with_run):
    rows = np.median(c.scale, -1, keepdims=True)
    x, y, error = (values.ravel() / np.linalg.norm(values) for values in (c.x / rows, c.y / rows, (c.y - c.x) / rows))
    assert (float(with_reference), float(with_run)) == pytest.approx((error @ x, error @ y), abs=0.15)


@check(r"The (first|last) (.*) is right\.")
def spared(c, which, noun):
    places = c.slices(noun)
    assert c.level(c.error, places == (0 if which == "first" else places.max())) < 4 * c.noise


@check(rf"The error goes from {NUMBER} in the first quarter of the (.*)s to {NUMBER} in the last\.")
def trend(c, early, noun, late):
    places = c.slices(noun)
    quarter = (places.max() + 1) // 4
    assert about(early, c.level(c.error, places < quarter))
    assert about(late, c.level(c.error, places > places.max() - quarter))


@check(r"(The|Nearly all the) wrong values are a copy of the run's earlier\.")
def a_copy(c, which):
    assert np.mean((c.y == c.earlier)[abs(c.error) > 16 * c.noise]) >= (1 if which == "The" else 0.9)


@check(rf"The error follows the run's earlier: {NUMBER} times that tensor gives (\d+)% of its square\.")
def follows(c, factor, share):
    assert near(factor, c.evidence["follows_factor"])
    left = c.level(c.error - c.evidence["follows_factor"] * c.earlier / c.scale) / c.level(c.error)
    assert 1 - left**2 == pytest.approx(int(share) / 100, abs=0.1)


@check(r"In a sample, the error is mostly a function of the value in earlier\.")
def a_function(c):
    order = np.argsort(c.earlier.ravel())
    differences, scale = (c.y - c.x).ravel()[order], c.scale.ravel()[order]
    steps = np.diff(differences) / np.maximum(scale[1:], scale[:-1])
    assert np.mean(steps**2) / 2 < 0.6 * c.level(c.error) ** 2


@check(r"In a sample, (?:the run keeps the length of the reference's (\S+) pairs|each group of \d+ columns has the).*")
def lengths_are_kept(c, pairs):
    head = c.evidence.get("head", 2)
    shape = {"half-split": (-1, 2, head // 2), "interleaved": (-1, 2), None: (-1, head)}[pairs]
    x, y, error, scale = (np.linalg.norm(values.reshape(shape), axis=1) for values in (c.x, c.y, c.y - c.x, c.scale))
    assert np.linalg.norm((y - x) / scale) < 0.5 * np.linalg.norm(error / scale)


@check(r"The integers differ in (\d+) of (\d+) elements?\.")
def integers(c, count, size):
    assert (int(count), int(size)) == ((c.x != c.y).sum(), c.x.size)


@check(r"Of (\d+) rows, (\d+) hold other values, and (\d+) the same ones in another order\.")
def choices(c, rows, changed, reordered):
    x, y = (values.reshape(int(rows), -1) for values in (c.x, c.y))
    other = (np.sort(x) != np.sort(y)).any(1)
    assert (int(changed), int(reordered)) == (other.sum(), ((x != y).any(1) & ~other).sum())


@check(r"The run is nearer to zero than the reference in (\d+) elements, and further from it in (\d+)\.")
def truncated(c, smaller, larger):
    x, y = abs(c.x.astype(np.float32)), abs(c.y.astype(np.float32))
    assert (int(smaller), int(larger)) == ((y < x).sum(), (y > x).sum())


@check(rf"On average it is the reference times {NUMBER}\.")
def mean_factor(c, factor):
    x = c.x / c.scale
    assert about(str(1 - float(factor)), -np.sum(x * c.error) / np.sum(x * x))


@check(rf"(\d+) of the reference's (\d+) non-zero values lie far below {NUMBER}, the smallest normal \w+\.")
def underflow(c, count, nonzero, normal):
    assert int(count) <= ((c.x != 0) & (abs(c.x) < float(normal) / 7)).sum() and int(nonzero) == (c.x != 0).sum()


def random_pair(name, rng, shapes=()):
    """A reference, a run with the fault and sometimes another, and a tensor that comes before both."""
    lengths = [[500, 3000], [1, 7, 24, 45, 64, 130], [1, 3, 8, 20], [1, 2, 5, 9]]
    rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
    shape = (*rng.choice(lengths[rank - 1], rank - 1), rng.choice(lengths[0] if rank == 1 else [8, 33, 64, 96, 160]))
    shape = shapes[rng.integers(len(shapes))] if shapes else shape
    earlier, x = rng.standard_t(rng.choice([4, 50]), (2, *shape))
    x = [x, x + 3 * earlier, x.clip(0), x * rng.lognormal(0, 1, shape[-1]), x + 5][rng.integers(5)]
    dtype = [np.float32, np.float16, bfloat16, np.float64, np.int32][rng.integers(5)]
    size = 200 if dtype == np.int32 else rng.choice([0.01, 1, 1, 40])
    x, earlier = ((values * size).astype(np.int32 if dtype == np.int32 else np.float32) for values in (x, earlier))
    earlier, y = earlier.astype(dtype), x.astype(np.float64)
    for fault in [name, *rng.choice(list(FAULTS), rng.integers(2))]:
        y = FAULTS[fault](y, rng, earlier.astype(np.float64))
    return x, (np.nan_to_num(y).clip(-1e7, 1e7) if dtype == np.int32 else y).astype(dtype), earlier


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FAULTS)
def test_every_measured_line_holds(diff, name):
    for seed in range(SEEDS + LARGE_SEEDS):
        x, y, earlier = random_pair(name, np.random.default_rng([seed, *name.encode()]), LARGE * (seed >= SEEDS))
        fault = diff({"earlier": earlier, "x": x}, {"earlier": earlier, "x": y}, "--exact")["first_fault"]
        if fault is None or fault["pattern"] == "mismatch":
            continue
        claims = Claims(x, y, earlier, fault)
        for claims.line in fault["measured"]:
            matches = [
                (function, match) for known, function in CHECKS.items() if (match := known.fullmatch(claims.line))
            ]
            try:
                assert matches, "no check knows this sentence"
                matches[0][0](claims, *matches[0][1].groups())
            except AssertionError as failure:
                pytest.fail(f"seed {seed}, {y.dtype} {y.shape}: {claims.line} {fault['evidence']}\n{failure}")


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FAULTS)
def test_a_device_explains_as_the_host_does(name):
    ks, torch = pytest.importorskip("kernelscope"), pytest.importorskip("torch")

    def on_device(values):
        if values.dtype == bfloat16:
            return on_device(values.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(np.ascontiguousarray(values)).cuda()

    for seed in range(3):
        x, y, _ = random_pair(name, np.random.default_rng([seed, *name.encode()]), LARGE)
        ours, theirs = ks.explain(on_device(x), on_device(y)), ks.explain(x, y)
        assert (ours.pattern, ours.guesses) == (theirs.pattern, theirs.guesses)
        assert ours.evidence.keys() == theirs.evidence.keys()
        for key, value in theirs.evidence.items():
            same = pytest.approx(value, rel=0.5 if key == "residual" else 1e-4, abs=1e-6)
            assert ours.evidence[key] == (same if isinstance(value, float) else value), f"seed {seed}: {key}"
