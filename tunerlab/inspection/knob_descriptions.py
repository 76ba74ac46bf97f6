"""What each knob means, in a sentence or two for someone who is new to tuning."""

import re

from tunerlab.operators.defined import TemplateOperator
from tunerlab.operators.primfunc import PrimFuncOperator
from tunerlab.spaces.attention import AttentionSpace
from tunerlab.spaces.depthwise import DepthwiseSpace
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.recorded import RecordedSpace
from tunerlab.spaces.space import Space
from tunerlab.spaces.template import TemplateSpace

# Each table is keyed by patterns that match a whole name. A pattern's groups fill in its text.
_CPU = {
    "algorithm": "How the convolution is computed. direct multiplies each weight by each pixel; "
    "winograd transforms both first, which saves multiplications and costs additions.",
    "winograd_tile": "The outputs along each side of a Winograd tile. A larger tile saves more "
    "multiplications, and takes longer to transform. The direct algorithm ignores it.",
    "layout": "What a vector instruction works on at once: neighbouring pixels (nchw) or "
    "neighbouring channels (nhwc).",
    "staging": "Where the input is prepared: once for all threads (shared), by each block for "
    "itself (local), or copied by each block into the order in which it is read (panel).",
    "vector_axis": "What a vector instruction works on at once: neighbouring columns of the result "
    "(n), or neighbouring terms of one sum (k).",
    "pack": "When the right operand is copied into the order in which it is read: ahead of time "
    "(once), by each block at every call (block), or never (none).",
    "lanes": "How many numbers one vector instruction works on. The most is usually fastest, "
    "unless the shape is too narrow to fill them.",
    "tile_m": "The rows of the register tile, the patch of the result that is summed in the CPU's "
    "registers. A larger tile reuses each load more, until it no longer fits and spills to memory.",
    "tile_n": "The columns of the register tile, the patch of the result that is summed in the "
    "CPU's registers. Each row of it takes tile_n / lanes registers.",
    "split_m": "Into how many blocks the result's rows are cut. Threads share the blocks out, and "
    "a smaller block's data is likelier to stay in a cache.",
    "split_n": "Into how many blocks the result's columns are cut. Threads share the blocks out, "
    "and a smaller block's data is likelier to stay in a cache.",
    "split_k": "Into how many parts each sum is cut. A shorter part keeps its operands in a cache, "
    "but the partial sums have to be stored and loaded again.",
    "order": "The order of the tiles within a block: row by row (mn) or column by column (nm). It "
    "decides which operand stays in the cache from one tile to the next.",
    "unroll": "How many terms of the sum are written out in one pass of the innermost loop. More "
    "saves loop overhead, and makes the code longer.",
    "threads": "How many threads share the blocks. Starting them takes time, so a small "
    "computation may be faster on one.",
}
_GPU = {
    "unit": "What multiplies: the ordinary arithmetic units (plain), the tensor cores of each warp "
    "of 32 threads (tensor), or those of four warps together (warpgroup).",
    "buffers": "How many steps' operands shared memory holds. With 2 or more, later steps are "
    "loaded while this one is multiplied, which hides the wait and takes more shared memory.",
    "threads_m": "The threads of a block along the result's rows. A block is a group of threads "
    "that run on one core and share its fast memory.",
    "threads_n": "The threads of a block along the result's columns. A block is a group of threads "
    "that run on one core and share its fast memory.",
    "tile_m": "The rows of the result that one thread sums in its registers. A larger tile reuses "
    "each load more, and leaves room for fewer threads.",
    "tile_n": "The columns of the result that one thread sums in its registers. A larger tile "
    "reuses each load more, and leaves room for fewer threads.",
    "tile_k": "How many terms of the sum a block copies to shared memory at each step. Longer "
    "steps wait less often, and take more shared memory.",
    "split_k": "How many blocks share each sum, which keeps more cores busy when the result is "
    "small. A second kernel then adds their parts.",
    "vector": "How many numbers a thread fetches from the GPU's main memory with one load.",
    "unroll": "How many passes of the innermost loop are written out one after another. More saves "
    "loop overhead, and makes the code longer.",
}
_ATTENTION = {
    "vector_axis": "What a vector instruction works on at once: neighbouring queries, or the "
    "numbers of one query (width), which is better when there are very few.",
    "tile_keys": "How many keys are scored together in registers. More reuse each load of the "
    "queries, until the sums no longer fit.",
    "query_vectors": "How many vectors of queries one task takes. They share each load of a key.",
    "key_block": "How many keys are scored before their values are weighed. A small block keeps "
    "the scores in the nearest cache, and has to rescale the result more often.",
    "pack_values": "Whether a block's values are first copied together, for the cache's sake.",
} | {name: _CPU[name] for name in ("unroll", "threads")}
_DEPTHWISE = {
    "tile_width": "How many neighbouring outputs are summed together in registers. They share the "
    "pixels that their windows have in common.",
    "channel_vectors": "How many vectors of channels one task takes. With fewer, the rows that it "
    "keeps are likelier to stay in the nearest cache.",
    "bands": "Into how many bands of rows the image is cut for the threads. The rows on a cut are "
    "prepared twice.",
    "tile_m": "How many pixels of the dense layer ahead are summed together in registers.",
    "threads": _CPU["threads"],
}
_FIXED = {"plan": "This operator has one fixed program, so there is nothing to choose."}
_PLACE = "Under which loop of its consumer an intermediate result is computed, by number."
_UNROLL_LIMIT = "The most steps of inner loops that TVM writes out in full; 0 leaves it undone."
_GENERATED = {
    "sketch": "The outline of the schedule: TunerLab's rules, the function as it was written "
    "(plain), or one of MetaSchedule's numbered outlines. Each has knobs of its own.",
    r"vector_axis\d*": "The axis of the result along which vector instructions run.",
    r"width\d*": "The register tile's extent along the vector axis. The register tile is the patch "
    "of the result that is summed in registers.",
    r"rows\d*": "The rows of the register tile, the patch of the result that is summed in "
    "registers. More rows reuse each load more, until they no longer fit.",
    r"outer_rows\d*": "The register tile's extent along a third axis, for when the other two are "
    "too short to fill the registers.",
    r"pack\d*": "Whether an operand is first copied into the order in which it is read.",
    r"order\d*": "The order of the tiles: by rows, by columns, or by panels that a thread packs "
    "just before it uses them.",
    r"steps_unrolled\d*": "How many terms of the sum are written out in one pass of the loop.",
    "lanes": "How many numbers of a row are worked on at once. 1 leaves that to the compiler.",
    "tile_rows": "How many rows a thread works on together.",
    "tile_columns": "How many columns of those rows are finished before the next are begun.",
    "fuse": "Whether the stages run together on a few rows at a time, while those are in the "
    "cache, or each over its whole tensor in turn.",
    "vector_calls": "Whether loops that call a function such as exp are made vectors too.",
    "inline_padding": "Whether the border is worked out at each read, in place of a padded copy.",
    "parallel": "Whether several threads share the work. Starting them takes time, so a small "
    "computation may be faster on one.",
    r"unroll\d*": _UNROLL_LIMIT,
    r"vector\d*": "How many numbers a thread copies with one load.",
    r"threads\d*": "The threads in a block, a group that runs on one of the GPU's cores.",
    r"location\d*": _PLACE,
    r"(.+)_(\d+)": "The loop {0} is split into nested loops. This is the extent of the one at "
    "level {1}, where 0 is the outermost.",
}
_AXES = {
    "b": "the batch", "c": "the channels", "f": "the output channels", "co": "the output channels",
    "oc": "the output channels", "ic": "the input channels", "ci": "the input channels",
    "rc": "the input channels", "h": "the image's height", "oh": "the output's height",
    "w": "the image's width", "ow": "the output's width", "ry": "the filter's height",
    "rx": "the filter's width", "k": "the terms of the sum",
}  # fmt: skip
# Other tools' logs have only names, so these say what a name means by that tool's custom.
_LOGGED = {
    **{
        rf"tile_{axis}(?:_\d+)?": f"the extent of an inner loop over {what}"
        for axis, what in _AXES.items()
    },
    "auto_unroll_max_step": "the most steps of inner loops that TVM writes out in full",
    "unroll_explicit": "whether TVM writes unrolled loops out itself, or asks the GPU's compiler",
    "unroll_kw": "whether the loop over the filter's width is written out in full",
    r".*unroll.*": "how much of a loop is written out in full, which saves loop overhead",
    r"reorder.*": "the order in which some loops are nested",
    r"ann(?:_.*)?": "which of some inner loops are unrolled or made into vector instructions",
    "sketch": "the outline of the schedule, as a checksum of its steps",
    r"choice\d+": "a choice from a list, such as how far to unroll or how wide a vector is",
    r"(?:location|compute_at)\d+.*": "the loop under which an intermediate result is computed",
    "block_size_([xyz])": "the threads of a GPU's block along {0}",
    "tile_size_([xyz])": "how many outputs one thread computes along {0}",
    "tile_stride_([xyz])": "whether a thread's outputs along {0} are spread out or side by side",
    "use_shmem": "whether the input is staged in the GPU's shared memory",
    "use_cmem": "whether constants are read from the GPU's constant memory",
    "use_padding": "whether shared memory is padded, so that threads do not queue for one bank",
    "read_only": "whether loads go through the GPU's read-only cache",
    r"(?:tile|split|partition).*": "the extent of an inner loop that a longer one is split into",
}


def describe(space: Space, name: str) -> str:
    """Return what a knob of a space does. Where that is not known, say whose knob it is."""
    if isinstance(space, RecordedSpace) and space.template is not None:
        space = space.template
    if known := _lookup(_table_of(space), name):
        return known
    if isinstance(space.operator, TemplateOperator):
        if re.fullmatch(r".+_\d+", name):
            return (
                "A knob of your template. cfg.split gives such names to the extents of the inner "
                "loops that it makes; the highest number is the innermost."
            )
        return f"A knob of your template, whose code says what {name} does."
    if not isinstance(space, RecordedSpace):
        return f"A knob of {type(space).__name__}, whose code says what {name} does."
    if custom := _lookup(_LOGGED, name):
        return f"Going by its name in the log, this is {custom}."
    return f"A knob of the tuner that wrote this log, which does not say what {name} does."


def _table_of(space: Space) -> dict[str, str]:
    if isinstance(space, TemplateSpace):
        return _CPU
    if isinstance(space, AttentionSpace | DepthwiseSpace):
        return _ATTENTION if isinstance(space, AttentionSpace) else _DEPTHWISE
    if isinstance(space, GpuSpace):
        return _GPU
    if isinstance(space.operator, PrimFuncOperator):
        return _GENERATED
    return _FIXED if space.knobs == {"plan": ("fixed",)} else {}


def _lookup(table: dict[str, str], name: str) -> str | None:
    for pattern, text in table.items():
        if found := re.fullmatch(pattern, name):
            return text.format(*found.groups())
    return None
