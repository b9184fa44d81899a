"""Damaged files are refused, and quickly. They are read in a process whose memory is capped."""

import io
import resource
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import nearwarp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = np.random.default_rng(1).normal(size=(60, 8)).astype(np.float32)
TABLE = pa.table({"title": ["a"] * 60, "v": pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 8)})
SPARE_MEMORY = 300 << 20


def arrow(new, **options):
    """The file, and the places of all its bytes but the schemas' and the batches' bodies."""
    sink = io.BytesIO()
    with new(sink, TABLE.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(TABLE, max_chunksize=30)
    file, places = sink.getvalue(), []
    source = pa.BufferReader(file)
    source.seek(8 if new is pa.ipc.new_file else 0)
    pa.ipc.read_message(source)
    for _ in range(2):
        start = source.tell()
        body = pa.ipc.read_message(source).body.size
        places += range(start, source.tell() - body)
    return file, [*places, *range(source.tell(), len(file) - TABLE.schema.serialize().size)]


def parquet(**options):
    sink = io.BytesIO()
    pq.write_table(TABLE, sink, write_page_checksum=True, row_group_size=30, store_schema=False, **options)
    file = sink.getvalue()
    footer = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    # No checksum covers a page's header, and some damage there misleads any reader. A chunk ends with a page's values.
    groups = pq.read_metadata(sink)
    chunks = [groups.row_group(group).column(1) for group in range(2)]
    ends = [(chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size for chunk in chunks]
    # Nor can any reader tell that a chunk's codec was changed to none, if compressing had not made the chunk smaller.
    in_footer = [place for place in range(footer, len(file)) if not file[:place].endswith(b"element\x15")]
    return file, [*(end - back for end in ends for back in range(1, 200)), *in_footer]


def hdf5(**options):
    sink = io.BytesIO()
    with h5py.File(sink, "w") as file:
        file.attrs["distance"] = "euclidean"
        file.create_dataset("train", data=ROWS, **options)
    return sink.getvalue(), range(min(len(sink.getvalue()), 2600))


FILES = {
    "plain.arrow": lambda: arrow(pa.ipc.new_file),
    "plain.arrows": lambda: arrow(pa.ipc.new_stream),
    "zstd.arrow": lambda: arrow(pa.ipc.new_file, compression="zstd"),
    "lz4.arrows": lambda: arrow(pa.ipc.new_stream, compression="lz4"),
    "plain.parquet": lambda: parquet(compression="none", use_dictionary=False),
    "snappy.parquet": parquet,
    "plain.h5": hdf5,
    "chunked.h5": lambda: hdf5(chunks=(20, 8)),
    "gzip.h5": lambda: hdf5(chunks=(20, 8), compression="gzip"),
}


def damage_each_byte(path):
    """HDF5 says most things once, so damage to it may change the values. It must still not take much memory."""
    file, places = FILES[path.name]()
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_MEMORY,) * 2)
    warnings.simplefilter("ignore")
    refused, misread = 0, []
    for place in places:
        for byte in {0, 0x7F, file[place] ^ 0x10} - {file[place]}:
            path.write_bytes(file[:place] + bytes([byte]) + file[place + 1 :])
            try:
                if not np.array_equal(nearwarp.read_vectors(path), ROWS):
                    misread.append((place, byte))
            except ValueError as error:
                # That phrase is HDF5's name for the end of the file.
                assert "alloc" not in str(error).lower().replace("end of allocation", ""), (place, byte, error)
                refused += 1
    assert refused > 100 and (path.suffix == ".h5" or not misread), (refused, misread)


@pytest.mark.parametrize("name", FILES)
def test_one_damaged_byte_is_refused_or_harmless(tmp_path, name):
    done = subprocess.run([sys.executable, __file__, tmp_path / name], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-2000:]


def test_a_parquet_footer_with_no_rows_is_refused(tmp_path):
    file, _ = parquet()
    # In Thrift's compact form, 0x16 starts the field, and 60 is written as twice that.
    at = file.index(b"\x16\x78", len(file) - 8 - int.from_bytes(file[-8:-4], "little"))
    (tmp_path / "a.parquet").write_bytes(file[:at] + b"\x16\x00" + file[at + 2 :])
    with pytest.raises(ValueError, match="footer gives 0 rows"):
        nearwarp.read_vectors(tmp_path / "a.parquet")


def test_files_whose_writer_stopped_early_are_warned_of(tmp_path):
    stream, _ = arrow(pa.ipc.new_stream)
    (tmp_path / "a.arrows").write_bytes(stream[:-8])
    with pytest.warns(RuntimeWarning, match="no end marker"):
        assert len(nearwarp.read_vectors(tmp_path / "a.arrows")) == 60
    (tmp_path / "a.arrows").write_bytes(stream + stream)
    with pytest.raises(ValueError, match="more follows its end marker"):
        nearwarp.read_vectors(tmp_path / "a.arrows")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train", (60, 8), np.float32, chunks=(20, 4))[::40] = ROWS[::40]
    with pytest.warns(RuntimeWarning, match="never written"):
        nearwarp.read_vectors(tmp_path / "a.h5")


if __name__ == "__main__":
    damage_each_byte(Path(sys.argv[1]))
