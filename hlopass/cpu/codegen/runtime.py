"""What XLA calls: an FFI handler, in LLVM IR, that shares a kernel's tasks among XLA's own threads.

The caller works too, and then waits only for tasks that another thread has begun, so it cannot
deadlock. A thread that wakes late finds none left, and the last to leave frees the job.
"""

import functools
import pathlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import jax

from ...errors import Declined
from .builder import Builder, Register, constant

HANDLER = "handler"
# In bytes, from xla/ffi/api/c_api.h, against which a test checks them.
OFFSETS = {
    ("XLA_FFI_CallFrame", "extension_start"): 8,
    ("XLA_FFI_CallFrame", "api"): 16,
    ("XLA_FFI_CallFrame", "ctx"): 24,
    ("XLA_FFI_CallFrame", "args.args"): 72,
    ("XLA_FFI_CallFrame", "rets.rets"): 112,
    ("XLA_FFI_Buffer", "data"): 24,
    ("XLA_FFI_Metadata_Extension", "metadata"): 24,
    ("XLA_FFI_Metadata", "api_version.major_version"): 24,
    ("XLA_FFI_Api", "XLA_FFI_Error_Destroy"): 64,
    ("XLA_FFI_Api", "XLA_FFI_ThreadPool_Schedule"): 136,
    ("XLA_FFI_Api", "XLA_FFI_ThreadPool_NumThreads"): 144,
}
_AT = {field: offset for (_, field), offset in OFFSETS.items()}
# Waking a thread for less than this lost time; and the least work that a thread takes at once.
_NANOSECONDS_A_THREAD, _NANOSECONDS_A_TURN = 25_000, 4_000
_TURNS_A_THREAD = 8
_WHEN_AWAKE = 8  # so many times less work is worth a thread that has not gone to sleep

_SHARING = """
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()

; The next task, those finished, the threads that hold it; then what does not change.
%job = type { i64, i64, i64, i64, i64, ptr, ptr }

; Calls a function of XLA's with { size, no extension, context, a, b }. Returns whether it failed.
define private i1 @ask(ptr %frame, i64 %slot, i64 %size, ptr %a, ptr %b) noinline {
  %args = alloca [5 x ptr]
  %api.at = getelementptr i8, ptr %frame, i64 $api
  %api = load ptr, ptr %api.at
  %context.at = getelementptr i8, ptr %frame, i64 $ctx
  %context = load ptr, ptr %context.at
  %r0 = insertvalue { i64, ptr, ptr, ptr, ptr } zeroinitializer, i64 %size, 0
  %r1 = insertvalue { i64, ptr, ptr, ptr, ptr } %r0, ptr %context, 2
  %r2 = insertvalue { i64, ptr, ptr, ptr, ptr } %r1, ptr %a, 3
  %r3 = insertvalue { i64, ptr, ptr, ptr, ptr } %r2, ptr %b, 4
  store { i64, ptr, ptr, ptr, ptr } %r3, ptr %args
  %function.at = getelementptr i8, ptr %api, i64 %slot
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %args)
  %failed = icmp ne ptr %error, null
  br i1 %failed, label %forget, label %done
forget:
  %e0 = insertvalue { i64, ptr, ptr } { i64 24, ptr null, ptr null }, ptr %error, 2
  store { i64, ptr, ptr } %e0, ptr %args
  %destroy.at = getelementptr i8, ptr %api, i64 $XLA_FFI_Error_Destroy
  %destroy = load ptr, ptr %destroy.at
  call void %destroy(ptr %args)
  br label %done
done:
  ret i1 %failed
}

define private void @work(ptr %job) noinline {
entry:
  %finished = getelementptr %job, ptr %job, i32 0, i32 1
  %fixed.at = getelementptr %job, ptr %job, i32 0, i32 3
  %fixed = load { i64, i64, ptr, ptr }, ptr %fixed.at
  %tasks = extractvalue { i64, i64, ptr, ptr } %fixed, 0
  %turn = extractvalue { i64, i64, ptr, ptr } %fixed, 1
  %nest = extractvalue { i64, i64, ptr, ptr } %fixed, 2
  %buffers = extractvalue { i64, i64, ptr, ptr } %fixed, 3
  br label %take
take:
  %first = atomicrmw add ptr %job, i64 %turn monotonic
  %any = icmp slt i64 %first, %tasks
  br i1 %any, label %run, label %done
run:
  %past = add i64 %first, %turn
  %fits = icmp slt i64 %past, %tasks
  %end = select i1 %fits, i64 %past, i64 %tasks
  call void %nest(ptr %buffers, i64 %first, i64 %end)
  %count = sub i64 %end, %first
  %before = atomicrmw add ptr %finished, i64 %count release
  br label %take
done:
  ret void
}

define private void @leave(ptr %job) noinline {
  %holders = getelementptr %job, ptr %job, i32 0, i32 2
  %before = atomicrmw sub ptr %holders, i64 1 acq_rel
  %is_last = icmp eq i64 %before, 1
  br i1 %is_last, label %free, label %done
free:
  call void @free(ptr %job)
  br label %done
done:
  ret void
}

define private void @helper(ptr %job) {
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}

define private void @share(ptr %frame, ptr %nest, ptr %buffers,
                          i64 %tasks, i64 %most, i64 %least) noinline {
entry:
  %pool.at = alloca i64
  store i64 1, ptr %pool.at
  %no_pool = call i1 @ask(ptr %frame, i64 $XLA_FFI_ThreadPool_NumThreads,
                          i64 32, ptr %pool.at, ptr null)
  %pool = load i64, ptr %pool.at
  %is_fewer = icmp slt i64 %pool, %most
  %threads = select i1 %is_fewer, i64 %pool, i64 %most
  %are_several = icmp sgt i64 %threads, 1
  br i1 %are_several, label %allocate, label %alone
allocate:
  %job = call ptr @calloc(i64 7, i64 8)
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %describe, label %alone
alone:
  call void %nest(ptr %buffers, i64 0, i64 %tasks)
  ret void
describe:
  %turns = mul i64 %threads, $turns
  %even = udiv i64 %tasks, %turns
  %is_enough = icmp sgt i64 %even, %least
  %turn = select i1 %is_enough, i64 %even, i64 %least
  %j0 = insertvalue %job zeroinitializer, i64 %threads, 2
  %j1 = insertvalue %job %j0, i64 %tasks, 3
  %j2 = insertvalue %job %j1, i64 %turn, 4
  %j3 = insertvalue %job %j2, ptr %nest, 5
  %j4 = insertvalue %job %j3, ptr %buffers, 6
  store %job %j4, ptr %job
  br label %wake
wake:
  %woken = phi i64 [1, %describe], [%more, %next]
  %refused = call i1 @ask(ptr %frame, i64 $XLA_FFI_ThreadPool_Schedule,
                          i64 40, ptr @helper, ptr %job)
  br i1 %refused, label %release, label %next
release:
  call void @leave(ptr %job)
  br label %next
next:
  %more = add i64 %woken, 1
  %are_all = icmp eq i64 %more, %threads
  br i1 %are_all, label %join, label %wake
join:
  call void @work(ptr %job)
  %finished.at = getelementptr %job, ptr %job, i32 0, i32 1
  br label %check
check:
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %is_over = icmp eq i64 %finished, %tasks
  br i1 %is_over, label %done, label %wait
wait:
  %yielded = call i32 @sched_yield()
  br label %check
done:
  call void @leave(ptr %job)
  ret void
}
"""


class Launch(NamedTuple):
    function: str
    tasks: int
    nanoseconds: float
    is_repeated: bool = False  # in a loop, so that threads are still awake from the last time

    @property
    def threads(self) -> int:
        """The most that are worth waking."""
        return threads(self.nanoseconds * (_WHEN_AWAKE if self.is_repeated else 1), self.tasks)


def threads(nanoseconds: float, tasks: int) -> int:
    return max(1, min(tasks, int(nanoseconds / _NANOSECONDS_A_THREAD)))


@functools.cache
def api_version() -> tuple[int, int]:
    """That of this jaxlib. The layout is known for major version 0."""
    header = pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    major, minor = map(int, re.findall(r"#define XLA_FFI_API_M\w+ (\d+)", header))
    if major:
        raise Declined(f"this jaxlib has version {major} of XLA's FFI, and kernels know 0")
    return major, minor


def launch(b: Builder, job: Launch, frame: Register, buffers: Register) -> None:
    """Returns when all its tasks have ended."""
    if job.threads == 1:
        b.do(f"call void @{job.function}({buffers}, i64 0, i64 {job.tasks})")
        return
    least = max(1, int(job.tasks * min(_NANOSECONDS_A_TURN / job.nanoseconds, 1 / job.threads)))
    sizes = f"i64 {job.tasks}, i64 {job.threads}, i64 {least}"
    b.do(f"call void @share({frame}, ptr @{job.function}, {buffers}, {sizes})")
    numbers = _AT | {"turns": _TURNS_A_THREAD}
    b.declarations["share"] = re.sub(r"\$(\w+)", lambda found: str(numbers[found[1]]), _SHARING)


def handler(
    launches: Sequence[Launch], inputs: int, outputs: int, declarations: dict[str, str]
) -> str:
    """It runs each nest after the one before has ended. XLA's frame is just before the buffers."""
    b, frame = Builder(declarations), Register("ptr", 0, "%frame")

    def field(pointer: Register, name: str) -> Register:
        return b.load(b.offset(pointer, "i8", _AT[name]), "ptr")

    b.store(frame, table := b.allocate(8 * (1 + inputs + outputs)))
    buffers = b.offset(table, "ptr", 1)
    extension = field(frame, "extension_start")
    with b.when(b.new("i1", 0, f"icmp ne {extension}, null")):  # XLA asks for the version
        version = b.offset(field(extension, "metadata"), "i8", _AT["api_version.major_version"])
        for place, number in enumerate(api_version()):
            b.store(constant(number, "i32"), b.offset(version, "i32", place))
        b.do("ret ptr null\nnever:")
    lists = field(frame, "args.args"), field(frame, "rets.rets")
    for number in range(inputs + outputs):
        own, place = (lists[0], number) if number < inputs else (lists[1], number - inputs)
        data = field(b.load(b.offset(own, "ptr", place), "ptr"), "data")
        b.store(data, b.offset(buffers, "ptr", number))
    for job in launches:
        launch(b, job, frame, buffers)
    return b.function(f"ptr @{HANDLER}({frame})", Register("ptr", 0, "null"))
