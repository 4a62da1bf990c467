"""The demo: the Breast Cancer Wisconsin (Diagnostic) data, in Kaggle's layout.

The data is by Wolberg, Mangasarian, Street and Street (UCI repository, CC BY 4.0), and is bundled
with scikit-learn.
"""

from pathlib import Path


def write_dataset(data_directory: Path) -> None:
    """Write train.csv, test.csv and sample_submission.csv.

    Parameters
    ----------
    data_directory : Path
        An existing directory for the three files.
    """
    from sklearn.datasets import load_breast_cancer

    source = load_breast_cancer(as_frame=True)
    table = source.data.assign(diagnosis=source.target_names[source.target]).rename_axis("id")
    test = table.sample(frac=0.25, random_state=0).sort_index()
    table.drop(test.index).to_csv(data_directory / "train.csv")
    test.drop(columns="diagnosis").to_csv(data_directory / "test.csv")
    test[[]].assign(diagnosis=0.5).to_csv(data_directory / "sample_submission.csv")
