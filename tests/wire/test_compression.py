import gzip
import random
import tracemalloc

import cramjam
import lz4.frame
import pytest
from aiokafka.codec import snappy_encode
from hypothesis import given
from hypothesis import strategies as st

from logbroker.wire.compression import Codec, OutputTooLarge, compress, decompress

each_codec = pytest.mark.parametrize("codec", [codec for codec in Codec if codec], ids=lambda codec: codec.name)
TEXT = random.Random(1).randbytes(500) * 600


def zstd_without_size(data):
    stream = cramjam.zstd.Compressor()
    stream.compress(data)
    return bytes(stream.finish())


FORMS = {
    **{codec.name: (codec, lambda data, codec=codec: compress(codec, data)) for codec in Codec if codec},
    "xerial": (Codec.SNAPPY, snappy_encode),
    "zstd without a size": (Codec.ZSTD, zstd_without_size),
    "lz4 with checksums": (Codec.LZ4, lambda data: lz4.frame.compress(data, block_linked=False, content_checksum=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_limit_is_exact(form):
    codec, pack = FORMS[form]
    assert decompress(codec, pack(TEXT), len(TEXT)) == TEXT
    with pytest.raises(OutputTooLarge):
        decompress(codec, pack(TEXT), len(TEXT) - 1)


@pytest.mark.parametrize("form", FORMS)
def test_a_bomb_is_stopped_at_the_limit(form):
    codec, pack = FORMS[form]
    bomb = pack(bytes(50 * 2**20))
    tracemalloc.start()
    try:
        with pytest.raises(OutputTooLarge):
            decompress(codec, bomb, 2**20)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spoil", [lambda data: data[:-3], lambda data: data + b"junk"], ids=["cut", "padded"])
def test_broken_data_is_refused(form, spoil):
    codec, pack = FORMS[form]
    with pytest.raises(ValueError, match="data is broken"):
        decompress(codec, spoil(pack(TEXT)), 2**20)


@each_codec
@given(data=st.data())
def test_mangled_data_raises_only_what_is_promised(codec, data):
    packed = bytearray(compress(codec, TEXT[:2000]))
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    try:
        out = decompress(codec, packed[: data.draw(st.integers(0, 2 * len(packed)))], 4000)
    except (ValueError, OutputTooLarge):
        return
    assert len(out) <= 4000


def test_forms_that_some_clients_cannot_read_are_refused():
    with pytest.raises(ValueError, match="independent blocks"):
        decompress(Codec.LZ4, lz4.frame.compress(TEXT, block_linked=True), 2**20)
    with pytest.raises(ValueError, match="one member"):
        decompress(Codec.GZIP, gzip.compress(b"a") + gzip.compress(b"b"), 2**20)
