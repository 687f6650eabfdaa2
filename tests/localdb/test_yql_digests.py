"""The Digest module gives the values in YDB's reference and in the expected results of YDB's own tests."""

import base64

import pytest
import pytest_asyncio

from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        await client.run("CREATE TABLE t (id Text, PRIMARY KEY (id))")
        yield client


@pytest.mark.parametrize(
    ("call", "of_one", "of_nothing"),
    [
        ("Crc32c($s)", 2432014819, 0),
        ("Crc64($s)", 17728638330159804320, 18446744073709551615),
        ("Fnv32($s)", 84696366, 2166136261),
        ("Fnv64($s)", 12638153115695167470, 14695981039346656037),
        ("MurMurHash($s)", 746762829127501960, 0),
        ("MurMurHash32($s)", 1228156847, 0),
        ("CityHash($s)", 11413460447292444913, 11160318154034397263),
        ("CityHash($s, 111)", 684814019408231284, 12607432989128692740),
        ("CityHash($s, 111 AS Init)", 684814019408231284, 12607432989128692740),
        ("Md5Hex($s)", b"c4ca4238a0b923820dcc509a6f75849b", b"d41d8cd98f00b204e9800998ecf8427e"),
        ("Md5HalfMix($s)", 14973526590288695970, 7203772011789518145),
        ("FarmHashFingerprint32($s)", 2552028077, 3696677242),
        ("FarmHashFingerprint64($s)", 9304157803607034849, 11160318154034397263),
        ("FarmHashFingerprint128($s).0", 5308794677172709703, 4463240938071824939),
        ("FarmHashFingerprint128($s).1", 4629402678501957187, 4374473821787594281),
        ("XXH3($s)", 7335560060985733464, 3244421341483603138),
        ("XXH3_128($s).0", 7335560060985733464, 6918025063187695999),
        ("XXH3_128($s).1", 16085986526811796301, 11072670137173121240),
        ("NumericHash(Length($s))", 2320827452992767577, 7654268697807496793),
        ("IntHash64(Length($s))", 10577349846663553072, 4761183170873013810),
    ],
)
async def test_a_hash_of_a_digit_of_an_empty_string_and_of_null(db, call, of_one, of_nothing):
    query = f"$hash = ($s) -> (Digest::{call}); SELECT $hash('1'), $hash(''u), $hash(Nothing(Bytes?))"
    assert await db.rows(query) == [(of_one, of_nothing, None)]


@pytest.mark.parametrize(
    ("call", "encoded"),
    [
        ("Md5Raw('1')", "xMpCOKC5I4INzFCab3WEmw=="),
        ("Sha1('1')", "NWoZK3kTsExUV00Ywo1G5jlUKKs="),
        ("Sha256('1')", "a4ayc/80/OGda4BO/1o/V0etpOqiLx1JwB5S3beHW0s="),
        ("Blake2B('1')", "ks31eMRwhaWZIlbw3Pl9Cxnx8cneTV/jDDrOYZG25ds="),
        ("Blake2B('1', '12345678')", "j04DEIdeE9LFquAFu4i7Q2YAyca0FDA3J8r1atHQF58="),
    ],
)
async def test_a_hash_that_gives_bytes(db, call, encoded):
    assert await db.rows(f"SELECT Digest::{call}") == [(base64.b64decode(encoded),)]


async def test_the_examples_in_the_reference(db):
    found = await db.rows("SELECT Digest::Md5Hex('YQL'), Digest::NumericHash(123456789)")
    assert found == [(b"1a0c1b56e9d617688ee345da4030da3c", 1734215268924325803)]


@pytest.mark.parametrize("name", ["Crc64", "Fnv32", "Fnv64"])
async def test_a_seed_goes_on_from_an_earlier_hash(db, name):
    assert await db.rows(f"SELECT Digest::{name}('b', Digest::{name}('a')) = Digest::{name}('ab')") == [(True,)]


async def test_a_hash_that_no_library_gives_has_its_type_but_no_value(db):
    assert await db.rows("SELECT Digest::CityHash128(id).0 % 4, Digest::SipHash(1, 2, id) FROM t") == []
    with refused("GENERIC_ERROR", "Failed to convert"):
        await db.run("SELECT Digest::CityHash128(1) FROM t")
    with refused("UNSUPPORTED", "Digest::CityHash128"):
        await db.run("SELECT Digest::CityHash128('1')")


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("AsTuple('ab', 'c')", "AsTuple('a', 'bc')", False),
        ("AsTuple(1, 23)", "AsTuple(12, 3)", False),
        ("Nothing(Utf8?)", "Just(''u)", False),
        ("AsTuple(Just(1), 2)", "AsTuple(1, 2)", False),
        ("AsTuple([1], [2, 3])", "AsTuple([1, 2], [3])", False),
        ("Json('[1]')", "Json('[ 1]')", False),
        ("'a'", "'a'u", True),
        ("0.0", "-1.0 * 0.0", True),
        ("Double('nan')", "-Double('nan')", True),
        ("DyNumber('1.50')", "DyNumber('15e-1')", True),
    ],
)
async def test_a_pickle_goes_by_values_and_by_optionals(db, one, other, alike):
    assert await db.rows(f"SELECT StablePickle({one}) = StablePickle({other})") == [(alike,)]
