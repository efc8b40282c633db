"""Says why Arrow could not decode a file. No retry mends any of these."""

from __future__ import annotations

from pca_ops.errors import DataError

# Arrow has no type for these causes, only its own words.
_CAUSES = {
    "decrypt": "is encrypted, and this stage takes no decryption keys. Give it a decrypted copy.",
    "Expected all lists to be of size": (
        "has a NULL among its fixed-size lists, which needs pyarrow 26 or later. Run pip install 'pyarrow>=26', or "
        "write the column as lists of any length."
    ),
    "Length spanned by list offsets": (
        "has lists that Arrow cannot decode. DuckDB writes these for a NULL in a fixed-size array such as FLOAT[3]: "
        "cast the column to a list, FLOAT[], and write the file again."
    ),
}


def undecodable(file: object, error: Exception) -> DataError:
    """Our error for one that Arrow raised over bytes which it had received."""
    text = " ".join(str(error).split())
    for words, cause in _CAUSES.items():
        if words in text:
            return DataError(f"{file} {cause}")
    if isinstance(error, NotImplementedError):
        return DataError(f"{file} uses a part of Parquet that pyarrow does not read ({text}). Write it without that.")
    return DataError(f"{file} is not a whole, valid Parquet file ({text}). Write it again, or remove it.")
