"""A stable sort of long rows, as a function in LLVM IR.

It goes through the keys from their last digit to their first, and moves pairs of a word and its
place. A digit that is the same throughout a row is skipped.
"""

from .builder import Builder, Register, constant
from .nests import RadixSort


def function(name: str, sort: RadixSort, declarations: dict[str, str]) -> str:
    """`void name(ptr buffers, i64 first_row, i64 end)`."""
    b, length = Builder(declarations), sort.length
    table, first = Register("ptr", 0, "%buffers"), Register("i64", 0, "%first")
    *words, order, pairs = (
        b.load(b.offset(table, "ptr", buffer.number or 0), "ptr")
        for buffer in (*sort.words, sort.order, sort.pairs)
    )
    pairs = b.offset(pairs, "i64", b.binary("mul", first, 2 * length))  # for all its rows
    rows = _Rows(b, sort, pairs)
    with b.loop(first, Register("i64", 0, "%end")) as row:
        start = b.binary("mul", row, length)
        for number, word in enumerate(reversed(words)):
            rows.count(b.offset(word, "i32", start), is_first=not number)
            rows.distribute()
        with b.loop(constant(0), constant(length)) as i:
            place = b.cast("trunc", b.load(b.offset(rows.source.get(), "i64", i), "i64"), "i32")
            b.store(place, b.offset(order, "i32", b.binary("add", start, i)))
    return b.function(f"private void @{name}(ptr %buffers, i64 %first, i64 %end) #0")


class _Rows:
    def __init__(self, b: Builder, sort: RadixSort, pairs: Register) -> None:
        self.b, self.length, self.bits = b, constant(sort.length), sort.digit_bits
        self.digits = -(-32 // self.bits)
        self.counts = b.allocate(4 * self.digits << self.bits)
        self.source, self.target = (
            b.variable(pairs),
            b.variable(b.offset(pairs, "i64", sort.length)),
        )

    def counter(self, pair: Register, digit: Register) -> Register:
        """Where those are counted that have the same in that digit."""
        b, shift = self.b, self.b.binary("add", self.b.binary("mul", digit, self.bits), 32)
        value = b.binary("and", b.binary("lshr", pair, shift), (1 << self.bits) - 1)
        return b.offset(self.counters(digit), "i32", value)

    def counters(self, digit: Register) -> Register:
        return self.b.offset(self.counts, "i32", self.b.binary("shl", digit, self.bits))

    def count(self, word: Register, is_first: bool) -> None:
        b, source = self.b, self.source.get()
        b.clear(self.counts, 4 * self.digits << self.bits)
        with b.loop(constant(0), self.length) as i:
            at = b.offset(source, "i64", i)
            place = i if is_first else b.binary("and", b.load(at, "i64"), (1 << 32) - 1)
            key = b.cast("zext", b.load(b.offset(word, "i32", place), "i32"), "i64")
            b.store(pair := b.binary("or", b.binary("shl", key, 32), place), at)
            for digit in range(self.digits):
                self.step(self.counter(pair, constant(digit)))

    def step(self, counter: Register) -> Register:
        self.b.store(self.b.binary("add", before := self.b.load(counter, "i32"), 1), counter)
        return before

    def distribute(self) -> None:
        b = self.b
        with b.loop(constant(0), constant(self.digits)) as digit:
            source, target = self.source.get(), self.target.get()
            alike = b.cast("zext", b.load(self.counter(b.load(source, "i64"), digit), "i32"), "i64")
            with b.when(b.binary("icmp ne", alike, self.length), is_rare=False):
                total, counters = b.variable(constant(0, "i32")), self.counters(digit)
                with b.loop(constant(0), constant(1 << self.bits)) as value:
                    count = b.load(at := b.offset(counters, "i32", value), "i32")
                    b.store(total.get(), at)
                    total.set(b.binary("add", total.get(), count))
                with b.loop(constant(0), self.length) as i:
                    pair = b.load(b.offset(source, "i64", i), "i64")
                    place = b.cast("zext", self.step(self.counter(pair, digit)), "i64")
                    b.store(pair, b.offset(target, "i64", place))
                self.source.set(target)
                self.target.set(source)
