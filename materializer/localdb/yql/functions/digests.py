"""The Digest module. Each library is imported at its first use, as most programs hash nothing."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

from materializer.localdb.status import unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import STRING, UINT32, UINT64, Type
from materializer.localdb.yql.code import Code
from materializer.localdb.yql.functions.registry import Module

FUNCTIONS = Module()

_WORD = 2**64
_PAIR = types.tuple_of([UINT64, UINT64])
_CRC32C_POLYNOMIAL = 0x1_1EDC6F41
_CRC64_POLYNOMIAL = 0x1_E543279765927881


def _digest(name: str, result: Type, *parameters: Type, mapped: int = 1) -> Callable[[Callable[..., Any]], Any]:
    def register(compute: Callable[..., Any]) -> Any:
        FUNCTIONS.udf(f"Digest::{name}", compute, result, *parameters, mapped=mapped)
        return compute

    return register


def _seeded(name: str, result: Type) -> Callable[[Callable[..., Any]], Any]:
    """A hash of a string whose seed may be left out, or be given by the name Init."""

    def register(compute: Callable[..., Any]) -> Any:
        _digest(name, result, STRING, result.optional)(compute)
        by_position = FUNCTIONS[f"Digest::{name}"]

        @FUNCTIONS.builtin(f"Digest::{name}")
        def build(*arguments: Code, Init: Code | None = None) -> Code:  # noqa: N803
            return by_position(*arguments, Init) if Init else by_position(*arguments)

        return compute

    return register


@_digest("Md5Raw", STRING, STRING)
def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


@_digest("Md5Hex", STRING, STRING)
def _md5_hex(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).hexdigest().encode()


@_digest("Md5HalfMix", UINT64, STRING)
def _md5_half_mix(data: bytes) -> int:
    high, low = divmod(int.from_bytes(_md5(data)), _WORD)
    first, second = divmod(high ^ low, 2**32)
    return second << 32 | first


@_digest("Sha1", STRING, STRING)
def _sha1(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()


@_digest("Sha256", STRING, STRING)
def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@_digest("Blake2B", STRING, STRING, STRING.optional)
def _blake2b(data: bytes, key: bytes | None) -> bytes:
    if key and len(key) > hashlib.blake2b.MAX_KEY_SIZE:
        raise unsupported(f"Digest::Blake2B with a key of over {hashlib.blake2b.MAX_KEY_SIZE} bytes")
    return hashlib.blake2b(data, digest_size=32, key=key or b"").digest()


@functools.cache
def _crc(polynomial: int, *, reflected: bool, final_xor: int) -> Callable[[bytes, int], int]:
    import crcmod

    return crcmod.mkCrcFun(polynomial, rev=reflected, xorOut=final_xor)


@_digest("Crc32c", UINT32, STRING)
def _crc32c(data: bytes) -> int:
    return _crc(_CRC32C_POLYNOMIAL, reflected=True, final_xor=2**32 - 1)(data, 0)


@_seeded("Crc64", UINT64)
def _crc64(data: bytes, seed: int | None) -> int:
    return _crc(_CRC64_POLYNOMIAL, reflected=False, final_xor=0)(data, _WORD - 1 if seed is None else seed)


@_seeded("Fnv32", UINT32)
def _fnv32(data: bytes, seed: int | None) -> Any:
    import fnvhash

    return fnvhash.fnv1_32(data, fnvhash.FNV1_32_INIT if seed is None else seed)


@_seeded("Fnv64", UINT64)
def _fnv64(data: bytes, seed: int | None) -> Any:
    import fnvhash

    return fnvhash.fnv1_64(data, fnvhash.FNV1_64_INIT if seed is None else seed)


@functools.cache
def _murmur_64a() -> Callable[[bytes, int, int], int]:
    """MurmurHash64A, which the library offers only in its C interface. A changed signature raises ValueError."""
    import ctypes

    from murmurhash import mrmr

    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    address = address_in(mrmr.__pyx_capi__["hash64"], b"uint64_t (void *, int, uint64_t)")
    return ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.c_int, ctypes.c_uint64)(address)


@_seeded("MurMurHash", UINT64)
def _murmur(data: bytes, seed: int | None) -> int:
    return _murmur_64a()(data, len(data), seed or 0)


@_seeded("MurMurHash32", UINT32)
def _murmur32(data: bytes, seed: int | None) -> int:
    import murmurhash2

    return murmurhash2.murmurhash2(data, seed or 0)


@_seeded("CityHash", UINT64)
def _city(data: bytes, seed: int | None) -> Any:
    # YDB has CityHash 1.0. This library has 1.0.2, whose 64-bit hash is the same; that of 1.1 is not.
    from clickhouse_cityhash import cityhash

    return cityhash.CityHash64(data) if seed is None else cityhash.CityHash64WithSeed(data, seed)


@_digest("FarmHashFingerprint32", UINT32, STRING)
def _farm32(data: bytes) -> Any:
    import farmhash

    return farmhash.Fingerprint32(data)


@_digest("FarmHashFingerprint64", UINT64, STRING)
def _farm64(data: bytes) -> Any:
    import farmhash

    return farmhash.Fingerprint64(data)


@_digest("FarmHashFingerprint128", _PAIR, STRING)
def _farm128(data: bytes) -> Any:
    import farmhash

    return divmod(farmhash.Fingerprint128(data), _WORD)


@_digest("XXH3", UINT64, STRING)
def _xxh3(data: bytes) -> int:
    import xxhash

    return xxhash.xxh3_64_intdigest(data)


@_digest("XXH3_128", _PAIR, STRING)
def _xxh3_128(data: bytes) -> tuple[int, int]:
    import xxhash

    high, low = divmod(xxhash.xxh3_128_intdigest(data), _WORD)
    return low, high


@_digest("NumericHash", UINT64, UINT64)
def _numeric(number: int) -> int:
    """Thomas Wang's 64-bit mix."""
    for left, inverts, right in (32, True, 22), (13, True, 8), (3, False, 15), (27, True, 31):
        shifted = number << left
        number = (number + (~shifted if inverts else shifted)) % _WORD
        number ^= number >> right
    return number


@_digest("IntHash64", UINT64, UINT64)
def _int_hash(number: int) -> int:
    """The last step of MurmurHash3, on a salted number."""
    number ^= 0x4CF2D2BAAE6DA887
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53:
        number = (number ^ number >> 33) * factor % _WORD
    return number ^ number >> 33


def _lacking(name: str) -> Callable[..., Any]:
    """Stands for a hash that no library here gives: a query with it compiles, and fails at its first value."""

    def refuse(*_: Any) -> None:
        raise unsupported(f"the value of Digest::{name}")

    return refuse


_seeded("MurMurHash2A", UINT64)(_lacking("MurMurHash2A"))
_seeded("MurMurHash2A32", UINT32)(_lacking("MurMurHash2A32"))
for _name, _result, _parameters in (
    ("CityHash128", _PAIR, [STRING]),
    ("SuperFastHash", UINT32, [STRING]),
    ("SipHash", UINT64, [UINT64, UINT64, STRING]),
    ("HighwayHash", UINT64, [UINT64, UINT64, UINT64, UINT64, STRING]),
    ("FarmHashFingerprint", UINT64, [UINT64]),
    ("FarmHashFingerprint2", UINT64, [UINT64, UINT64]),
):
    _digest(_name, _result, *_parameters, mapped=len(_parameters))(_lacking(_name))
