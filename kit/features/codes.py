"""Compound codes, such as `B/12/S`, `0034_02`, `C85` or `1,248 cc`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kit.features.columns import NewColumns
from kit.features.peers import PeerColumnStep, Peers, count_peers

_MAX_FIELDS = 5
_NUMBER_PATTERN = r"(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?)"


@dataclass
class _CodeFormat:
    """A column's field separator, and whether each field is numeric."""

    separator: str | None
    is_numeric: list[bool]

    def split_fields(self, codes: pd.Series) -> list[pd.Series]:
        if self.separator is None:
            letters = codes.str.extract(r"([^\W\d_]+)", expand=False)
            return [letters, codes.str.extract(rf"((?:^-)?{_NUMBER_PATTERN})\D*$", expand=False)]
        fields = codes.str.split(self.separator, n=len(self.is_numeric) - 1, regex=False)
        return [fields.str.get(i) for i in range(len(self.is_numeric))]

    def list_prefixes(self, codes: pd.Series) -> list[pd.Series]:
        if self.separator is None:
            return []
        fields = codes.str.split(self.separator, regex=False)
        return [fields.str[:i].str.join(self.separator) for i in range(1, len(self.is_numeric))]


_FittedColumn = tuple[_CodeFormat, list[pd.Series]]


class CodeParts(PeerColumnStep):
    """Code splitter: add each field of a compound code as a column, parsing numeric fields.

    A code is split at the separator that most values have. Without one, its fields are its letters
    and its last number. Each numeric field but the last, which usually indexes the members of a
    group, also gets the number of rows whose codes have the same prefix up to that field.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, the columns whose inferred type is "code".

    Examples
    --------
    >>> X = pd.DataFrame({"cabin": ["B/12/S", "B/12/P", "C/7/S"]})
    >>> CodeParts("cabin").fit_transform(X).iloc[0].tolist()[:4]
    ['B/12/S', 'B', np.float64(12.0), 'S']
    """

    kinds = ("code",)

    def _learn(self, column: pd.Series) -> _FittedColumn:
        codes = column.dropna().astype(str)
        sample = pd.Series(codes.iloc[:: max(1, len(codes) // 5000)].unique(), dtype=str)
        code_format = _infer_code_format(sample)
        return code_format, [prefix.value_counts() for prefix in code_format.list_prefixes(codes)]

    def _derive(
        self, column: pd.Series, learned: _FittedColumn, peers: Peers | None = None
    ) -> NewColumns:
        code_format, prefix_counts = learned
        indices, values = pd.factorize(column)
        distinct = pd.Series(np.asarray(values), dtype=object).astype(str)
        new_columns = {}
        for i, field in enumerate(code_format.split_fields(distinct)):
            parsed = _parse_numbers(field) if code_format.is_numeric[i] else field
            new_columns[f"{column.name}_{i + 1}"] = parsed.reindex(indices)
        for i, prefix in enumerate(code_format.list_prefixes(distinct)):
            if code_format.is_numeric[i]:  # `FrequencyEncoder` counts the categorical fields.
                keys = np.append(pd.factorize(prefix)[0], -1)[indices]
                fitted_counts = prefix.map(prefix_counts[i]).astype(float).fillna(0)
                counts = count_peers(keys, np.append(fitted_counts, 0)[indices], peers)
                new_columns[f"{column.name}_{i + 1}_count"] = np.where(indices < 0, np.nan, counts)
        return new_columns


def _infer_code_format(codes: pd.Series) -> _CodeFormat:
    for separator in "/_-|:. ":
        modes = Counter(code.count(separator) for code in codes).most_common(1)
        separator_count, code_count = modes[0] if modes else (0, 0)
        is_decimal = separator in ". " and codes.str.count(_NUMBER_PATTERN).max() <= 1
        if separator_count and code_count >= 0.8 * len(codes) and not is_decimal:
            field_count = min(separator_count + 1, _MAX_FIELDS)
            fields = _CodeFormat(separator, [True] * field_count).split_fields(codes)
            is_numeric = [_parse_numbers(field).count() >= 0.9 * field.count() for field in fields]
            return _CodeFormat(separator, is_numeric)
    return _CodeFormat(None, [False, True])


def _parse_numbers(field: pd.Series) -> pd.Series:
    return pd.to_numeric(field.astype(str).str.replace(",", ""), errors="coerce").astype(float)
