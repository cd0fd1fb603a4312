"""Following an array out of one shard's code and into another's, since XLA fuses across those."""

from collections.abc import Iterator

from hlopass import Op, Value

_MANUAL = "sdy.manual_computation"


def readers(value: Value) -> Iterator[Op]:
    for user in value.users:
        if user.name == "sdy.return" and user.parent:
            yield from readers(user.parent.results[user.operands.index(value)])
        elif user.name == _MANUAL:
            yield from readers(user.arguments[user.operands.index(value)])
        else:
            yield user


def origin(value: Value) -> Value:
    holder = value.users[0].parent if value.owner is None and value.users else value.owner
    if holder is None or holder.name != _MANUAL:
        return value
    if value in holder.results:
        return origin(holder.blocks[0][-1].operands[holder.results.index(value)])
    is_own = value in holder.arguments
    return origin(holder.operands[holder.arguments.index(value)]) if is_own else value
