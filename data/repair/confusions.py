"""What programmers write in place of what."""

# Each operator's replacements, likeliest first.
COMPARISONS = {
    "<": "<=,>,>=",
    "<=": "<,>=,>,==",
    ">": ">=,<,<=",
    ">=": ">,<=,<,==",
    "==": "!=,<=,>=",
    "!=": "==,<,>",
    "in": "not in",
    "not in": "in",
    "is": "is not",
    "is not": "is",
}
ARITHMETIC = {
    "+": "-,*",
    "-": "+",
    "*": "+,//,/",
    "/": "//,*",
    "//": "/,%,*",
    "%": "//",
    "&": "|",
    "|": "&",
    "<<": ">>",
    ">>": "<<",
}
ASSIGNMENTS = {"+=": "-=,=", "-=": "+=,=", "*=": "+=,=", "|=": "&=,=", "&=": "|=,=", "=": "+=,-="}
CONNECTIVES = {"and": "or", "or": "and"}
RELATED_CALLS = [
    family.split()
    for family in (
        "min max",
        "any all",
        "int round",
        "floor ceil",
        "sorted reversed",
        "lower upper",
        "strip lstrip rstrip",
        "startswith endswith",
        "ljust rjust",
        "find rfind",
        "split rsplit",
        "partition rpartition",
        "match fullmatch search",
        "append extend",
        "pop popleft",
        "keys values",
        "bisect_left bisect_right",
    )
]
