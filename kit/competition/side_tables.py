"""Build the features of the side tables in `competition.toml`, and their fingerprint."""

from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from kit import features
from kit.fingerprint.hashing import digest
from kit.io.layout import match_names
from kit.sources.dataset import Dataset
from kit.sources.side_sources import SideSources
from kit.workspace.table_settings import SideTableSettings, validate_parents

if TYPE_CHECKING:
    from kit.features.relations import SideTable

# A test table lacks related rows by design if the training coverage explains that this rarely.
_MAX_CHANCE_PROBABILITY = 1e-3
_RELATION_COLUMNS = ["table", "parent", "relation", "key", "time", "rows", "train", "test"]


class SideData:
    """The side tables that a competition's settings relate to its main table.

    Parameters
    ----------
    data : Dataset
    """

    def __init__(self, data: Dataset) -> None:
        self.data, self.sources = data, SideSources(data.loader)

    @cached_property
    def fingerprint(self) -> str | None:
        """A hash of the relations and of the tables' content, or None if there are none."""
        settings = self.data.settings
        if not settings.tables:
            return None
        relations = [(name, table.model_dump()) for name, table in settings.tables.items()]
        names = [n for name, table in settings.tables.items() for n in table.sources or [name]]
        options = settings.data.text, settings.data.decimal, settings.data.day_first
        hashes = list(map(self.sources.hash_table, names))
        return digest(relations, hashes, options, settings.folds.time)

    def get_main_tables(self) -> list[pd.DataFrame]:
        """Return the train table and any test table, with only the columns that may be keys."""
        data = self.data
        tables = [table for table in (data.train, data.test) if table is not None]
        names = [n for n in data.train if n in tables[-1] and n not in data.settings.targets]
        return [table[names] for table in tables]

    def build_features(self, validates_test_set: bool) -> list[pd.DataFrame]:
        """Return the side features of the train table and of any test table.

        Parameters
        ----------
        validates_test_set : bool
            Whether a side table that matches no test row is an error.

        Returns
        -------
        list of DataFrame
        """
        main_tables, tables = self.get_main_tables(), self._load_tables()
        step = features.SideFeatures(tables, self.sources.describe_table("train"))
        step.fit(main_tables[0])
        if validates_test_set and len(main_tables) > 1:
            self._validate_test_coverage(self._summarize_tables(tables), len(main_tables[1]))
        return [step.transform(X).iloc[:, X.shape[1] :] for X in main_tables]

    def summarize_relations(self) -> pd.DataFrame:
        """Return one row for each relation, with its coverage of the train and test rows."""
        if not self.data.settings.tables:  # Polars is then never imported.
            return pd.DataFrame(columns=_RELATION_COLUMNS)
        from kit.features.relations import validate_relation

        tables, train = self._load_tables(), self.get_main_tables()[0]
        train_source = self.sources.describe_table("train")
        for table in tables:
            validate_relation(train, table, train_source)
        return self._summarize_tables(tables)

    def _summarize_tables(self, tables: list["SideTable"]) -> pd.DataFrame:
        from kit.features.relations import compute_coverage

        rows, main_tables = [], self.get_main_tables()
        for table in tables:
            for child in (None, *table.children):
                coverages = [compute_coverage(X, table, child) for X in main_tables]
                each, parent = child or table, table.name if child else None
                time = each.time if each.has_time_rule and table.cutoff else None
                cells = each.name, parent, each.relation, ", ".join(each.key), time, len(each.frame)
                rows.append((*cells, *[*coverages, float("nan")][:2]))
        return pd.DataFrame(rows, columns=_RELATION_COLUMNS)

    def _validate_test_coverage(self, relations: pd.DataFrame, test_row_count: int) -> None:
        for row in relations.itertuples():
            if not row.test and (1 - row.train) ** test_row_count < _MAX_CHANCE_PROBABILITY:
                raise ValueError(
                    f"The key {row.key} of {self._describe_sources(row.table)} matches no row of "
                    f"{self.sources.describe_table('test')}, so the CV score would be optimistic. "
                    f"Remove [tables.{row.table}] from competition.toml, or correct its `key`."
                )

    def _load_tables(self) -> list["SideTable"]:
        settings = self.data.settings
        validate_parents(settings.tables)
        tables = {name: self._load_table(name, table) for name, table in settings.tables.items()}
        parents = {name: table.parent for name, table in settings.tables.items()}
        roots = [table for name, table in tables.items() if parents[name] is None]
        for table in roots:
            table.children = [tables[name] for name in tables if parents[name] == table.name]
            table.cutoff = table.cutoff or settings.folds.time
            if table.cutoff and table.cutoff not in self.get_main_tables()[0]:
                if any(each.has_time_rule for each in (table, *table.children)):
                    raise ValueError(
                        f"The cutoff {table.cutoff!r} of {table.source} must be a column of both "
                        f"the train and the test table. Set `cutoff` under [tables.{table.name}]."
                    )
                table.cutoff = None
        return roots

    def _load_table(self, name: str, settings: SideTableSettings) -> "SideTable":
        frame = self.sources.load_table(settings.sources or [name])
        source = self._describe_sources(name)
        if missing := [column for column in settings.drop if column not in frame]:
            raise ValueError(f"{source} has no column {missing[0]!r}. Correct its `drop`.")
        frame = frame.drop(columns=settings.drop)
        if target := next(filter(None, match_names(self.data.settings.targets, frame)), None):
            raise ValueError(
                f"{source} holds the target {target!r} of {self.sources.describe_table('train')}. "
                f"Add it to `drop` under [tables.{name}] in competition.toml, or remove the table."
            )
        options = settings.model_dump(exclude={"parent", "sources", "drop"}, exclude_none=True)
        return features.SideTable(name, frame, source=source, **options)

    def _describe_sources(self, name: str) -> str:
        names = self.data.settings.tables[name].sources or [name]
        return " and ".join(map(self.sources.describe_table, names))
