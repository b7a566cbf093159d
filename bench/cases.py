"""The workloads. Each gives a Python expression for every library, over inputs named x, y and so on."""

from dataclasses import dataclass, field
from math import prod

from models import MODELS, QUANTIZED_MODELS
from networks import NETWORKS

VIEWS, DENSE, OTHER_DTYPES, SMALL, GRADIENT = "Views", "Dense work", "Other dtypes", "Small tensors", "Gradient"
ARRAYS, TRAINING = "Array functions", "Training"
INFERENCE, QUANTIZED, COMPILED = "Inference", "Inference in int8", "Inference of a compiled function"
COMPILED_CALLS = "Compiled calls on small tensors"

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    shapes: tuple[Shape, ...]
    # By library. NumPy's expression, run in float64, also gives the expected result.
    code: dict[str, str] = field(compare=False)
    dtype: str = "float32"
    # What bounds the time: the bytes read and written, or else the operations as float32's worth.
    traffic: int = 0
    flops: int = 0
    # Further inputs, such as indices, as NumPy expressions over `random`. They keep their own dtypes.
    extra: dict[str, str] = field(default_factory=dict, compare=False)
    # What is checked, as a NumPy expression, where more than one `result` is right.
    checked: str = "result"


def code(common: str, **special: str) -> dict[str, str]:
    """`xp` is each library's own namespace."""
    return dict.fromkeys(("tenslet", "numpy", "torch", "jax"), common) | special


def materialized(view: str, torch: str) -> dict[str, str]:
    return code(view, tenslet=f"{view}.contiguous()", numpy=f"xp.ascontiguousarray({view})", torch=torch)


def matrix_cases(shape: Shape) -> list[Case]:
    size = 4 * prod(shape)

    def case(name: str, passes: int, expressions: dict[str, str], *more: Shape) -> Case:
        return Case(VIEWS, f"{name}, {shape[0]} x {shape[1]}", (shape, *more), expressions, traffic=passes * size)

    return [
        case("transposed copy", 2, materialized("x.T", "x.T.contiguous()")),
        case("copy flipped on axis 1", 2, materialized("x[:, ::-1]", "x.flip(1)")),
        case("x + y.T", 3, code("x + y.T"), shape[::-1]),
        case("sum, axis 0", 1, code("x.sum(0)")),
        case("argmax, axis 0", 1, code("x.argmax(0)")),
        case("argmax, axis 1", 1, code("x.argmax(1)")),
        case("variance, axis 1", 1, code("x.var(1)", torch="x.var(1, correction=0)")),
        case("running sum, axis 0", 2, code("x.cumsum(0)", tenslet="x.cumulative_sum(0)")),
        case("running sum, axis 1", 2, code("x.cumsum(1)", tenslet="x.cumulative_sum(1)")),
        case("where(x > 0, x, y)", 3, code("xp.where(x > 0, x, y)"), shape),
    ]


def other_view_cases(images: Shape, points: int, cube: Shape) -> list[Case]:
    def image_case(name: str, expressions: dict[str, str]) -> Case:
        label = " x ".join(map(str, images))
        return Case(VIEWS, f"{label} uint8 {name}", (images,), expressions, "uint8", traffic=2 * prod(images))

    def case(name: str, shapes: tuple[Shape, ...], expressions: dict[str, str], floats: int) -> Case:
        return Case(VIEWS, name, shapes, expressions, traffic=4 * floats)

    first = materialized("xp.permute_dims(x, (0, 3, 1, 2))", "x.permute(0, 3, 1, 2).contiguous()")
    both = materialized("xp.permute_dims(x[..., ::-1], (0, 3, 1, 2))", "x.permute(0, 3, 1, 2).contiguous().flip(1)")
    reverse = materialized("x.T", f"x.permute{tuple(reversed(range(len(cube))))}.contiguous()")
    windows = code(
        "xp.lib.stride_tricks.sliding_window_view(x, 16).mean(1)",
        tenslet="x.sliding_window(0, 16).mean(1)",
        torch="x.unfold(0, 16, 1).mean(1)",
        jax="jax.lax.reduce_window(x, 0.0, jax.lax.add, (16,), (1,), 'VALID') / 16",
    )
    xyz = (points, 3)
    return [
        image_case("to channels-first", first),
        image_case("with channels reversed", materialized("x[..., ::-1]", "x.flip(3)")),
        image_case("to channels-first, reversed", both),
        case(f"{xyz} minus (3,)", (xyz, (3,)), code("x - y"), 6 * points),
        case(f"{xyz} sum, axis 1", (xyz,), code("x.sum(1)"), 4 * points),
        case(f"{xyz} sum, axis 0", (xyz,), code("x.sum(0)"), 3 * points),
        case(f"{cube} with all axes reversed", (cube,), reverse, 2 * prod(cube)),
        case(f"mean of 16-wide windows over {points}", ((points,),), windows, 2 * points),
    ]


def elementwise_cases(power: int) -> list[Case]:
    shape = (2 ** (power // 2), 2 ** (power // 2))
    softmax = code("xp.softmax(x, -1)", numpy="(e := xp.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)")

    def case(name: str, passes: int, expressions: dict[str, str], inputs: int = 1) -> Case:
        return Case(DENSE, f"{name}, 2^{power}", (shape,) * inputs, expressions, traffic=passes * 4 * 2**power)

    return [
        case("add", 3, code("x + y"), inputs=2),
        case("sum", 1, code("x.sum()")),
        case("exp", 2, code("xp.exp(x)")),
        case("tanh", 2, code("xp.tanh(x)")),
        case("softmax of rows", 2, softmax),
    ]


def matmul_case(m: int, k: int, n: int, product: str = "x @ y", dtype: str = "float32", group: str = DENSE) -> Case:
    shapes = ((k, m) if "x.T" in product else (m, k), (n, k) if "y.T" in product else (k, n))
    name = f"{product}, {m} x {k} x {n}" + ("" if dtype == "float32" and group == DENSE else f", {dtype}")
    if m == 1:
        return Case(group, name, shapes, code(product), dtype, traffic=4 * k * n)
    return Case(group, name, shapes, code(product), dtype, flops=2 * m * k * n * (2 if dtype == "float64" else 1))


def matmul_cases() -> list[Case]:
    batched = ((96, 128, 64), (96, 64, 128))
    return [
        *(matmul_case(size, size, size) for size in (64, 256, 1024)),
        matmul_case(1024, 1024, 1024, "x.T @ y"),
        matmul_case(1024, 1024, 1024, "x @ y.T"),
        matmul_case(1, 4096, 4096),
        matmul_case(1, 4096, 4096, "x @ y.T"),
        *(matmul_case(128, 384, 1536, product) for product in ("x @ y", "x.T @ y", "x @ y.T")),
        Case(DENSE, "x @ y, 96 batches of 128 x 64 x 128", batched, code("x @ y"), flops=2 * 96 * 128 * 64 * 128),
        matmul_case(512, 512, 512, dtype="float64"),
        *(
            matmul_case(512, 512, 512, dtype=dtype, group=OTHER_DTYPES)
            for dtype in ("float32", "float16", "bfloat16", "int32")
        ),
    ]


def small_cases() -> list[Case]:
    square = (4, 4)
    expressions = {
        "add": "x + y",
        "scalar multiply": "x * 2.0",
        "reshape": "x.reshape(2, 8)",
        "slice": "x[1:3, ::2]",
        "sum": "x.sum()",
        "matmul": "x @ y",
        "tanh": "xp.tanh(x)",
    }
    gradient = code("(x * x).sum().backward() or x.grad", numpy="2 * x")
    return [
        *(Case(SMALL, name, (square, square), code(expression)) for name, expression in expressions.items()),
        Case(SMALL, "broadcast add", (square, (4,)), code("x + y")),
        Case(GRADIENT, "forward and backward of sum(x * x)", (square,), gradient),
    ]


def sorting_cases() -> list[Case]:
    def sort(shape: Shape, axis: int) -> Case:
        expressions = code(f"xp.sort(x, axis={axis})", torch=f"x.sort({axis})[0]")
        return Case(ARRAYS, f"sort of {shape}, axis {axis}", (shape,), expressions, traffic=8 * prod(shape))

    def argsort(shape: Shape) -> Case:
        checked = "xp.take_along_axis(x, result, -1)"
        return Case(
            ARRAYS, f"argsort of {shape}", (shape,), code("xp.argsort(x)"), traffic=12 * prod(shape), checked=checked
        )

    def top(shape: Shape, k: int) -> Case:
        numpy = f"xp.sort(xp.partition(x, -{k})[..., -{k}:])[..., ::-1]"
        expressions = code(f"xp.top_k(x, {k})[0]", numpy=numpy, torch=f"x.topk({k})[0]")
        return Case(ARRAYS, f"top {k} of {shape}", (shape,), expressions, traffic=4 * prod(shape))

    return [
        sort((2**20,), 0),
        sort((2048, 2048), 1),
        sort((2048, 2048), 0),
        sort((2**16, 16), 1),
        argsort((2**20,)),
        argsort((1000, 1500)),
        top((256, 50_000), 10),
        top((2**22,), 100),
    ]


def indexing_cases() -> list[Case]:
    def indices(extent: int, count: int) -> dict[str, str]:
        return {"i": f"random.integers(0, {extent}, {count})"}

    def rows(shape: Shape, count: int) -> Case:
        expressions = code("x[i]", numpy="x.take(i, 0)", torch="x.index_select(0, i)")
        return Case(
            ARRAYS,
            f"gather of {count} rows of {shape}",
            (shape,),
            expressions,
            traffic=8 * count * shape[1],
            extra=indices(shape[0], count),
        )

    def mask(shape: Shape, share: float) -> Case:
        traffic = round(prod(shape) * (5 + 4 * share))
        return Case(
            ARRAYS,
            f"mask of {share:.0%} of {shape}",
            (shape,),
            code("x[m]"),
            traffic=traffic,
            extra={"m": f"random.random({shape}) < {share}"},
        )

    def scatter_add(shape: Shape, count: int) -> Case:
        values = (count, *shape[1:])
        expressions = code(
            "xp.index_add(x, i, y)", numpy="xp.add.at(z := x.copy(), i, y) or z", torch="x.index_add(0, i, y)"
        )
        traffic = 8 * prod(shape) + 4 * prod(values) + 8 * count
        return Case(
            ARRAYS,
            f"scatter-add of {values} into {shape}",
            (shape, values),
            expressions,
            traffic=traffic,
            extra=indices(shape[0], count),
        )

    return [
        rows((50_000, 256), 16_384),
        rows((2**20, 3), 2**20),
        mask((2048, 2048), 0.5),
        mask((2000, 1500), 0.01),
        scatter_add((10_000, 128), 65_536),
        scatter_add((65_536,), 2**22),
    ]


def fourier_cases() -> list[Case]:
    def case(shape: Shape, axis: int = -1) -> Case:
        expressions = code(f"xp.fft.rfft(x, axis={axis})", torch=f"xp.fft.rfft(x, dim={axis})")
        return Case(
            ARRAYS, f"rfft of {shape}, axis {axis % len(shape)}", (shape,), expressions, traffic=8 * prod(shape)
        )

    return [case((1024, 4096)), case((4096, 400)), case((400, 4096), 0), case((2**20,)), case((256, 1009))]


def file_cases() -> list[Case]:
    """`load` is Tenslet's, or the safetensors package's for that library, and takes a file of 64 matrices."""
    total = "xp.stack([w.sum() for _, w in sorted({}.items())])"
    # The PyTorch loader only maps, so it has read the file once it has copied the tensors.
    read = code("load()['63']", torch="{name: w.clone() for name, w in load().items()}['63']")
    return [
        Case(ARRAYS, "read 1 GB of safetensors", (), read, traffic=2**31),
        Case(ARRAYS, "map it", (), code("load()['63']", tenslet="load(mmap=True)['63']")),
        Case(
            ARRAYS,
            "map it and sum each tensor",
            (),
            code(total.format("load()"), tenslet=total.format("load(mmap=True)")),
            traffic=2**30,
        ),
    ]


def compiled_cases() -> list[Case]:
    """Tenslet compiles the expression, and PyTorch runs it eagerly."""
    large, small = (4096, 4096), (4, 4)
    chain = code("xp.tanh((x * y + 0.5) * x - y) * 1.5 + xp.abs(x)")
    layers = code("xp.tanh(xp.tanh(xp.tanh(x @ y + 0.5) @ y + 0.5) @ y + 0.5).sum(1)")
    return [
        Case(COMPILED, "eight elementwise ops, 2^24", (large, large), chain, traffic=12 * prod(large)),
        Case(COMPILED_CALLS, "eight elementwise ops", (small, small), chain),
        Case(COMPILED_CALLS, "three layers and a sum, ten ops", (small, small), layers),
        Case(COMPILED_CALLS, "two elementwise ops", (small, small), code("x * y + 0.5")),
    ]


CASES = [
    *matrix_cases((2048, 2048)),
    *other_view_cases((16, 480, 640, 3), 2**20, (8,) * 7),
    *matrix_cases((2000, 1500)),
    *other_view_cases((15, 375, 499, 3), 999_983, (7, 9, 6, 10, 7, 9, 8)),
    *(case for power in (16, 20, 24) for case in elementwise_cases(power)),
    *matmul_cases(),
    *small_cases(),
    *sorting_cases(),
    *indexing_cases(),
    *fourier_cases(),
    *file_cases(),
    *(Case(TRAINING, name, (), {}) for name in NETWORKS),
    *(Case(INFERENCE, name, (), {}) for name in MODELS),
    *(Case(QUANTIZED, name, (), {}) for name in QUANTIZED_MODELS),
    *compiled_cases(),
]


def libraries(case: Case) -> tuple[str, ...]:
    """Who runs a case. NumPy has no gradients and no bfloat16."""
    if case.group == TRAINING:
        return ("tenslet", "torch", "torch tuned")
    if case.group in (INFERENCE, QUANTIZED):
        return ("tenslet", "onnxruntime")
    if case.group == COMPILED_CALLS:
        return ("tenslet eager", "tenslet", "tenslet frozen")
    if case.group in (GRADIENT, OTHER_DTYPES, COMPILED):
        return ("tenslet", "torch")
    return ("tenslet", "numpy", "torch", "jax") if case.group == VIEWS else ("tenslet", "numpy", "torch")
