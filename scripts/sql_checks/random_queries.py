"""Seeded tables of awkward values, and random queries on them.

Where the two dialects spell one meaning differently, a query holds both spellings as `{ours|DuckDB's}`.
"""

import random
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

NEGATIVE_NAN = struct.unpack(">d", bytes.fromhex("fff8000000000000"))[0]
LONG = "z" * 300
INFINITY = float("inf")

VALUES: dict[str, tuple[Any, Sequence[Any]]] = {
    "i": (pa.int32(), [-(2**31), -7, -1, 0, 1, 2, 3, 7, 100000, 2**31 - 1]),
    "b": (pa.int64(), [-(2**63) + 1, -5, 0, 1, 2, 3, 2**53, 2**53 + 1, 2**63 - 1]),
    "f": (
        pa.float64(),
        [-INFINITY, -2.5, -0.0, 0.0, 0.5, 1.0, 3.0, 3.0, 1e300, INFINITY, float("nan"), NEGATIVE_NAN],
    ),
    "m": (
        pa.decimal128(9, 2),
        [Decimal(text) for text in ["-9999999.99", "-1.50", "0", "1", "1.49", "2", "9.50", "9999999.99"]],
    ),
    "w": (
        pa.decimal128(30, 4),
        [Decimal(text) for text in ["-5", "0", "0.0001", "1", "1.5", "5", "9" * 24 + ".9999"]],
    ),
    "s": (
        pa.string(),
        ["", "1", "10", "9", "A", "a", "a%", "ab", "b", "Zoë", LONG, LONG + "a", LONG + "b", "🌊"],
    ),
    "d": (
        pa.date32(),
        [
            date(1, 1, 2),
            date(1969, 12, 31),
            date(2024, 2, 29),
            date(2025, 1, 1),
            date(2025, 1, 31),
            date(9999, 1, 1),
        ],
    ),
    "ts": (
        pa.timestamp("us"),
        [
            datetime(1500, 6, 1, 12),
            datetime(1969, 12, 31, 23, 59, 59, 500000),
            datetime(2025, 1, 1),
            datetime(2025, 1, 1, 8),
            datetime(2025, 1, 2, 20),
            datetime(2025, 1, 3, 9),
            datetime(2025, 1, 31, 23, 59, 59, 999999),
            datetime(9000, 1, 1),
        ],
    ),
    "flag": (pa.bool_(), [False, True]),
    "part": (pa.string(), ["1", "2", "9", "10"]),
}

DUCKDB_SETUP = """
SET default_null_order = 'nulls_first_on_asc_last_on_desc';
PRAGMA disable_optimizer;
CREATE MACRO wide(x) AS CAST(x AS HUGEINT);
CREATE MACRO divisor(x) AS nullif(x, 0);
CREATE MACRO strict_concat(a, b) AS a || b;
CREATE MACRO strict_greatest(a, b) AS CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN greatest(a, b) END;
"""


def table(rng: random.Random, rows: int) -> Any:
    """Values come in runs, so that row groups and files have narrow statistics."""
    columns = {"id": pa.array(range(rows), pa.int64())}
    for name, (kind, choices) in VALUES.items():
        values: list[Any] = []
        while len(values) < rows:
            is_null = name != "part" and rng.random() < 0.2
            values += [None if is_null else rng.choice(choices)] * rng.choice([1, 1, 2, 5])
        columns[name] = pa.array(values[:rows], kind)
    schema = pa.schema(
        [pa.field(name, column.type, nullable=name != "id") for name, column in columns.items()]
    )
    return pa.table(columns, schema=schema)


@dataclass(frozen=True)
class Query:
    text: str
    is_ordered: bool = False

    def spelled(self, dialect: int) -> str:
        return re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", lambda both: both[dialect], self.text)

    @property
    def ours(self) -> str:
        return self.spelled(1)

    @property
    def duckdb(self) -> str:
        return self.spelled(2)


COLUMNS = {
    "int": ["i", "b", "id"],
    "decimal": ["m", "w"],
    "double": ["f"],
    "text": ["s", "s", "part"],
    "date": ["d"],
    "datetime": ["ts"],
}
LITERALS = {
    "int": ["0", "1", "2", "3", "-1", "7", "40", "2147483648", "9007199254740993", "9223372036854775807"],
    "decimal": ["1.5", "1.49", "9.499", "-1.50", "0.00005", "5.0", "2.000", "99999999.5"],
    "double": ["0e0", "3e0", "5e-1", "-25e-1", "1e300"],
    "text": ["''", "'a'", "'ab'", "'10'", "'9'", "'z'", f"'{LONG}'", f"'{LONG}a'"],
    "date": ["DATE '2025-01-01'", "DATE '2025-01-31'", "DATE '1969-12-31'", "DATE '9999-01-01'"],
    "datetime": [
        "{|TIMESTAMP} '2025-01-31 23:59:59'",
        "TIMESTAMP '2025-01-01 00:00:00'",
        "TIMESTAMP '2025-01-02 20:00:00'",
        "TIMESTAMP '1969-12-31 23:59:59.5'",
    ],
}
# `<kind>` stands for an expression of that kind, and `<test>` for a condition.
FORMS = {
    "int": [
        "({|wide}(<int>) + <int>)",
        "({|wide}(<int>) - <int>)",
        "({|wide}(<int>) * <int>)",
        "(-{|wide}(<int>))",
        "({|wide}(<int>) % {|divisor}(<int>))",
        "({|wide}(<int>) {DIV|//} {|divisor}(<int>))",
        "abs({|wide}(<int>))",
        "CAST({|trunc}(@m) AS BIGINT)",
        "CAST(@part AS INT)",
        "{CAST|TRY_CAST}(@b AS INT)",
        "{length|strlen}(<text>)",
        "year(@d)",
        "year(@ts)",
        "hour(@ts)",
        "CAST(<test> AS INT)",
    ],
    "decimal": [
        "(<decimal> + @i)",
        "(<decimal> - <decimal>)",
        "(@m * <decimal>)",
        "round(<decimal>, 1)",
        "floor(<decimal>)",
        "CAST(@m AS DECIMAL(9, 1))",
        "(@m % 1)",
        "(-(<decimal>))",
    ],
    "double": [
        "(<double> + <double>)",
        "(<double> * @i)",
        "(-(<double>))",
        "(@i / {|divisor}(@id))",
        "CAST(@m AS DOUBLE)",
    ],
    "text": [
        "{concat|strict_concat}(<text>, <text>)",
        "upper(<text>)",
        "left(<text>, 1)",
        "substring(<text>, 2, 3)",
        "CAST(@i AS VARCHAR)",
    ],
    "date": ["CAST(@ts AS DATE)"],
    "datetime": [
        "(@d + INTERVAL 1 HOUR)",
        "(@ts + INTERVAL 1 MONTH)",
        "(@ts - INTERVAL 1 DAY)",
        "date_trunc('day', @ts)",
    ],
}
FORMS_OF_ANY_KIND = [
    "coalesce(<same>, <same>)",
    "CASE WHEN <test> THEN <same> ELSE <same> END",
    "CASE WHEN <test> THEN <same> END",
    "nullif(<same>, <same>)",
    "{greatest|strict_greatest}(<same>, <same>)",
]
COMPARABLE = {"int": ["decimal", "double"], "decimal": ["int"], "date": ["datetime"], "datetime": ["date"]}
PATTERNS = ["a%", "%b", "_", "%", "zz%a"]
OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">=", "IS NOT DISTINCT FROM"]


class Generator:
    """Makes queries on the tables `t` and `u`."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.pick = self.rng.choice

    def kind(self) -> str:
        return self.pick(list(COLUMNS))

    def column(self, kind: str, tables: str) -> str:
        return f"{self.pick(tables)}.{self.pick(COLUMNS[kind])}"

    def value(self, kind: str, tables: str, depth: int = 1) -> str:
        """An expression on the tables whose aliases are the letters of `tables`."""
        if depth <= 0 or self.rng.random() < 0.4:
            return self.column(kind, tables)

        def fill(hole: re.Match[str]) -> str:
            if hole[1] == "test":
                return self.test(tables, depth - 1)
            inner = kind if hole[1] == "same" else hole[1]
            is_literal = hole.start() > form.index("<") and inner != "datetime" and self.rng.random() < 0.4
            return self.pick(LITERALS[inner]) if is_literal else self.value(inner, tables, depth - 1)

        form = self.pick(FORMS[kind] if self.rng.random() < 0.7 else FORMS_OF_ANY_KIND)
        form = form.replace("@", f"{self.pick(tables)}.")
        return re.sub(r"<([a-z]+)>", fill, form)

    def comparison(self, tables: str, depth: int) -> str:
        kind = self.kind()
        left = self.value(kind, tables, depth)
        other_kind = self.pick([kind, kind, *COMPARABLE.get(kind, [])])
        literals = LITERALS[other_kind]
        negation = self.pick(["", "NOT "])

        def in_list() -> str:
            items = self.rng.sample([*literals, "NULL", self.column(kind, tables)], self.rng.randint(1, 4))
            return f"{left} {self.pick(['', 'NOT '])}IN ({', '.join(items)})"

        forms: list[Callable[[], str]] = [
            lambda: f"{left} {self.pick(OPERATORS)} {self.pick(literals)}",
            lambda: f"{left} {self.pick(OPERATORS)} {self.pick(literals)}",
            lambda: f"{self.pick(literals)} {self.pick(OPERATORS)} {left}",
            lambda: f"{left} {self.pick(OPERATORS)} {self.value(other_kind, tables, depth)}",
            lambda: f"{left} {negation}BETWEEN {self.pick(literals)} AND {self.pick(literals)}",
            lambda: f"{left} IS {negation}NULL",
            in_list,
            lambda: f"{in_list()} {self.pick(['AND', 'OR'])} {in_list()}",
            lambda: self.pick(
                [
                    f"{negation}{self.pick(tables)}.flag",
                    f"{self.column('text', tables)} {negation}LIKE '{self.pick(PATTERNS)}'",
                    f"CAST({self.pick(tables)}.ts AS TIME) {self.pick(OPERATORS)} '09:00:00'",
                ]
            ),
        ]
        return f"({self.pick(forms)()})"

    def test(self, tables: str, depth: int = 2) -> str:
        if depth <= 0 or self.rng.random() < 0.5:
            return self.comparison(tables, depth)
        left = self.test(tables, depth - 1)
        right = self.test(tables, depth - 1)
        return self.pick(
            [f"({left} AND {right})", f"({left} OR {right})", f"(NOT {left})", f"({left} IS NOT TRUE)"]
        )

    def where(self, tables: str) -> str:
        return self.pick(["", f"WHERE {self.test(tables, 1)}"])

    def aggregate(self, tables: str) -> str:
        number = self.column(self.pick(["int", "decimal", "double"]), tables)
        anything = self.value(self.kind(), tables)
        return self.pick(
            [
                "count(*)",
                f"count({anything})",
                f"count(DISTINCT {anything})",
                f"min({anything})",
                f"max({anything})",
                f"sum({number})",
                f"sum(DISTINCT {number})",
                f"avg({self.pick(tables)}.i)",
            ]
        )

    def order(self, columns: int) -> str:
        keys = [f"{position} {self.pick(['ASC', 'DESC'])}" for position in range(1, columns + 1)]
        return f"ORDER BY {', '.join(keys)} LIMIT {self.pick([1, 3, 10, 200])}"

    def filtered(self) -> Query:
        return Query(f"SELECT {self.pick(['id', 'count(*)'])} FROM t WHERE {self.test('t')}")

    def projected(self) -> Query:
        return Query(f"SELECT id, {self.value(self.kind(), 't', 3)}, {self.test('t')} FROM t")

    def sorted_twice(self) -> Query:
        kind = self.kind()
        inner = f"SELECT * FROM t ORDER BY {self.column(kind, 't')} {self.pick(['ASC', 'DESC'])}, id LIMIT 50"
        key = self.pick([self.value(kind, "t"), self.comparison("t", 0), "CAST(ts AS TIME)"])
        return Query(f"SELECT {key} FROM ({inner}) t {self.order(1)}", is_ordered=True)

    def top_rows(self) -> Query:
        values = [self.value(self.kind(), "t") for _ in range(self.rng.randint(1, 2))]
        distinct = self.pick(["", "DISTINCT"])
        return Query(
            f"SELECT {distinct} {', '.join(values)} FROM t {self.where('t')} {self.order(len(values))}",
            is_ordered=True,
        )

    def totals(self) -> Query:
        aggregates = [self.aggregate("t") for _ in range(self.rng.randint(1, 3))]
        return Query(f"SELECT {', '.join(aggregates)} FROM t {self.where('t')}")

    def grouped(self) -> Query:
        key = self.value(self.kind(), "t")
        having = self.pick(["", "HAVING count(*) > 2"])
        aggregates = f"{self.aggregate('t')}, {self.aggregate('t')}"
        return Query(f"SELECT {key}, {aggregates} FROM t {self.where('t')} GROUP BY 1 {having}")

    def top_groups(self) -> Query:
        best = f"{self.pick(['min', 'max'])}({self.column(self.kind(), 't')})"
        return Query(
            f"SELECT {best} FROM t GROUP BY {self.column(self.kind(), 't')} {self.order(1)}", is_ordered=True
        )

    def rolled_up(self) -> Query:
        keys = ", ".join(self.rng.sample(["i", "m", "s", "d", "f", "flag", "part"], 2))
        return Query(
            f"SELECT {keys}, {self.aggregate('t')} FROM t GROUP BY {{|ROLLUP (}}{keys}{{ WITH ROLLUP|)}}"
        )

    def matching(self) -> str:
        kind = self.kind()
        other_kind = self.pick([kind, kind, *COMPARABLE.get(kind, [])])
        return f"{self.value(kind, 't')} = {self.value(other_kind, 'u')}"

    def joined(self) -> Query:
        condition = self.matching() + self.pick(["", f" AND {self.test('tu', 0)}"])
        side = self.pick(["INNER", "LEFT", "RIGHT", "FULL"])
        return Query(f"SELECT t.id, u.id FROM t {side} JOIN u ON {condition} {self.where('tu')}")

    def with_subquery(self) -> Query:
        kind = self.kind()
        value = self.value(kind, "t")
        item = self.value(kind, "u")
        correlation = f"WHERE {self.column('int', 'u')} = {self.column('int', 't')}"
        where = self.pick([self.where("u"), self.where("u"), correlation])
        negation = self.pick(["", "NOT"])
        quantified = self.pick(["< ANY", ">= ANY", "<> ANY", "< ALL", ">= ALL", "= ALL"])
        test = self.pick(
            [
                f"{value} {negation} IN (SELECT {item} FROM u {where})",
                f"{value} NOT IN (SELECT {item} FROM u {where})",
                f"{negation} EXISTS (SELECT 1 FROM u WHERE {self.matching()})",
                f"{value} {self.pick(OPERATORS[:-1])} (SELECT max({item}) FROM u {where})",
                f"{value} {quantified} (SELECT {item} FROM u {self.where('u')})",
                f"(SELECT count(*) FROM u {where}) = 0",
                f"(SELECT u.id FROM u WHERE u.id = {self.pick([1, 1000])}) IS NULL",
            ]
        )
        forms = [
            f"SELECT id FROM t WHERE {test}",
            f"SELECT id FROM t WHERE NOT ({test})",
            f"SELECT id FROM t WHERE {self.test('t', 0)} {self.pick(['AND', 'OR'])} {test}",
        ]
        # A select list takes fewer kinds of correlation than a filter.
        if "t." not in test.partition("FROM u")[2]:
            forms.append(f"SELECT id, {test} FROM t")
        return Query(self.pick(forms))

    def combined(self) -> Query:
        kinds = [self.kind() for _ in range(self.rng.randint(1, 2))]
        sides = [
            f"SELECT {', '.join(self.value(kind, table) for kind in kinds)} FROM {table} {self.where(table)}"
            for table in "tu"
        ]
        return Query(f" {self.pick(['UNION', 'INTERSECT', 'EXCEPT'])} {self.pick(['', 'ALL'])} ".join(sides))

    def windowed(self) -> Query:
        partition = self.pick(["", f"PARTITION BY {self.column(self.kind(), 't')}"])
        order = f"ORDER BY {self.value(self.kind(), 't')} {self.pick(['ASC', 'DESC'])}"
        number = self.column(self.pick(["int", "decimal", "double"]), "t")
        frame = self.pick(
            ["", "ROWS BETWEEN 2 PRECEDING AND CURRENT ROW", "ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING"]
        )
        function = self.pick(["sum", "min", "max", "count", "last_value"])
        call = self.pick(
            [
                f"{self.pick(['rank', 'dense_rank'])}() OVER ({partition} {order})",
                f"{self.pick(['lag', 'lead'])}({number}) OVER ({partition} {order}, id)",
                f"{function}({number}) OVER ({partition} {order}, id {frame})",
            ]
        )
        return Query(f"SELECT id, {call} FROM t {self.where('t')}")

    def query(self) -> Query:
        shapes = (
            [self.filtered] * 4 + [self.with_subquery] * 3 + [self.projected, self.joined, self.totals] * 2
        )
        shapes += [self.sorted_twice, self.top_rows, self.grouped, self.top_groups, self.rolled_up]
        return self.pick([*shapes, self.combined, self.windowed])()
