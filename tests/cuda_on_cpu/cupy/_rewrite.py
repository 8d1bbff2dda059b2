"""Rewrites what g++ cannot read in preprocessed CUDA: inline PTX, and launch bounds."""

import re

# Each instruction's C++. {0}, {1}, ... are its operands, and {all} is the list of them.
_INSTRUCTIONS = {
    "ex2.approx.ftz.f32": "{0} = exp2f({1})",
    "cvt.f32.f16": "{0} = emu::from_float16({1})",
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": "emu::mma({all})",
    "cp.async.cg.shared.global": "emu::copy_async({all})",
    "cp.async.commit_group": "emu_commit_copies()",
    "cp.async.wait_group": "emu_wait_for_copies({0})",
}
_REGISTER_BYTES = {"h": 2, "r": 4, "f": 4, "l": 8, "d": 8}

# Strings are matched too, so that nothing inside one is taken for code.
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|[()]")
_STRING_OR_KEYWORD = re.compile(
    rf"{_STRING}|\b(?P<keyword>asm|__launch_bounds__)(?:\s+volatile)?\s*(?=\()"
)
_OPERAND = re.compile(r'"(?P<written>[=+]?)&?(?P<register>\w)"\s*(?=\()')
_UP_TO_THE_BODY = re.compile(r"[^;{]*\{")


def as_cpp(text):
    """Every line stays where it was, so that errors name the right one."""
    pieces = []
    position = 0
    while True:
        found = _STRING_OR_KEYWORD.search(text, position)
        if found is None:
            return "".join(pieces) + text[position:]
        if found["keyword"] is None:
            pieces.append(text[position : found.end()])
            position = found.end()
            continue

        pieces.append(text[position : found.start()])
        inside, position = _bracketed(text, found.end())
        pieces.append("\n" * text.count("\n", found.start(), position))
        if found["keyword"] == "asm":
            pieces.append(_on_one_line(_assembly(inside)))
        else:
            head = _UP_TO_THE_BODY.match(text, position)
            pieces.append(f"{head[0]} emu::check_launch_bounds({_on_one_line(inside)});")
            position = head.end()


def _on_one_line(text):
    return " ".join(text.split())


def _bracketed(text, start):
    """The text inside the bracket that opens at text[start], and the position after its end."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0:
            return text[start + 1 : token.start()], token.end()
    raise SyntaxError(f"unbalanced bracket: {text[start : start + 80]}")


def _assembly(inside):
    """An asm statement, given by the text between its brackets, as a C++ expression."""
    inside = re.sub(r"(?m)^#.*", "", inside)  # the preprocessor's line markers
    template = re.match(rf"(\s*{_STRING})*", inside)[0]
    ptx = "".join(string[1:-1] for string in re.findall(_STRING, template))
    ptx = re.sub(r"\\[nt]", " ", ptx)
    statements = _operands(inside[len(template) :])
    statements += [_instruction(text.strip()) for text in ptx.split(";") if text.strip()]
    return "({ " + "; ".join(statements) + "; })"


def _operands(constraints):
    """Statements that bind _operand0, _operand1, and so on, and check their sizes."""
    statements = []
    for number, operand in enumerate(_OPERAND.finditer(constraints)):
        value, _ = _bracketed(constraints, operand.end())
        kind = "auto&" if operand["written"] else "auto"
        statements.append(f"{kind} _operand{number} = ({value})")
        size = _REGISTER_BYTES.get(operand["register"])
        if size is not None:
            fits = f"sizeof _operand{number} == {size}"
            statements.append(f'static_assert({fits}, "asm operand does not fit its register")')
    return statements


def _instruction(text):
    name, _, listed = text.partition(" ")
    if name not in _INSTRUCTIONS:
        return f'emu_fail("PTX not emulated: %s", "{name}")'
    listed = re.sub(r"%(\d+)", r"_operand\1", listed)
    listed = re.sub(r"[{}\[\]]", "", listed)
    return _INSTRUCTIONS[name].format(*listed.split(","), all=listed)
