"""What the data sets share whose ten classes are all streamed in pairs, as in Split-MNIST."""

from oml_runner.io.dataset_info import ABSENT, DatasetInfo

PROTOCOL: dict[str, object] = {
    "class_order": "first",
    "classes_per_task": 2,
    "train_samples": "all",
    "test_samples": "all",
    "batch_size": 10,
    "streams": 10,
    "tuning_streams": 2,
    "streams_per_count": False,
    "rate_per_count": False,
    "tune_on": "held_out_images",
}


def absent_info(sizes: list[int], training_sizes: list[int]) -> DatasetInfo:
    """Return what a dry run plans with before the data is there."""
    return DatasetInfo(
        ABSENT,
        {"train": [], "validation": [], "test": sizes},
        class_names={"test": list("0123456789")},
        training_sizes={"test": training_sizes},
    )
