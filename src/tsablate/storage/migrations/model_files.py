"""Validate the members' files of format 1, which has no checksums."""

import re
from pathlib import Path

from tsablate.checksums import CorruptFileError
from tsablate.storage.parsing import wrap_parse_errors


def read_legacy_model(path: Path) -> bytes:
    """Read a format-1 file, and raise `CorruptFileError` if it could crash or hang its library.

    Zip files are not validated here, since their libraries report corruption.
    """
    if not path.is_file():
        raise CorruptFileError(path, "the file is missing")
    data = path.read_bytes()
    if path.suffix == ".txt":
        data = data.replace(b"\r\n", b"\n")
        with wrap_parse_errors(path):
            _validate_lightgbm_model(data.decode())
    elif path.suffix == ".ubj" and not (b"version" in data[-40:] and data.endswith(b"}")):
        raise CorruptFileError(path, "it is truncated")  # XGBoost can hang on such a file
    return data


def _validate_lightgbm_model(text: str) -> None:
    """Validate the sizes and indices, which LightGBM uses without a bounds check."""
    if not text.endswith("end of parameters\n\npandas_categorical:null\n"):
        raise ValueError("it is truncated")
    header_text, *trees = re.split(r"(?m)^(?=Tree=)", text.partition("end of trees")[0])
    header = _parse_fields(header_text)
    if [len(tree) for tree in trees] != [int(size) for size in header["tree_sizes"]]:
        raise ValueError("its trees do not match tree_sizes")
    feature_count = len(header["feature_names"])
    counts = [header[key] for key in ("num_class", "num_tree_per_iteration", "max_feature_idx")]
    if counts != [["1"], ["1"], [str(feature_count - 1)]]:
        raise ValueError("its header is not that of a binary classifier")
    if not all(_is_valid_tree(tree, feature_count) for tree in trees):
        raise ValueError("one of its trees has inconsistent nodes")


def _is_valid_tree(text: str, feature_count: int) -> bool:
    fields = {key: list(map(float, values)) for key, values in _parse_fields(text).items()}
    leaf_count = len(fields["leaf_value"])
    split_features = fields["split_feature"]
    # Leaves have negative indices, and node 0 is the root.
    children = [*range(-leaf_count, 0), *range(1, leaf_count - 1)] if split_features else []
    return (
        fields["num_leaves"] == [leaf_count]
        and fields["num_cat"] == fields["is_linear"] == [0]
        and sorted(fields["left_child"] + fields["right_child"]) == children
        and len(fields["threshold"]) == len(split_features) == leaf_count - 1
        and set(split_features) <= set(range(feature_count))
        and not any(flags % 2 for flags in fields["decision_type"])  # bit 0: a categorical split
    )


def _parse_fields(text: str) -> dict[str, list[str]]:
    return {key: values.split() for key, values in re.findall(r"(?m)^(\w+)=(.*)$", text)}
