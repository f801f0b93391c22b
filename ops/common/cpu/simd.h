// Vectors for the files that are compiled once per instruction set. They are the compiler's generic
// vectors, so that all widths share their code. The few operations that compilers do not find by
// themselves have an x86 form here, beside a portable one; no other file uses intrinsics.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX512F__) && HOTOPS_VECTOR_BYTES == 64
#define HOTOPS_X86(name) _mm512_##name
#elif defined(__AVX2__) && HOTOPS_VECTOR_BYTES == 32
#define HOTOPS_X86(name) _mm256_##name
#endif

#ifdef HOTOPS_X86
// g++ 12 warns of the undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

namespace hotops::ops::cpu::HOTOPS_ISA {

constexpr int kVectorBytes = HOTOPS_VECTOR_BYTES;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorOf {
  using Type [[gnu::vector_size(N * sizeof(T))]] = T;
};

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::Type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;

template <class To, class From>
To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

/// Converts each lane, as a cast would.
template <class To, class V>
auto convert(V v) {
  return __builtin_convertvector(v, Vec<To, sizeof(V) / sizeof(LaneOf<V>)>);
}

template <class T>
Vec<T> splat(T value) {
  return value - Vec<T>{};  // Unlike adding zero, this keeps -0.
}

template <class V>
V load(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof(V));
  return v;
}

template <class V>
void store(void* to, V v) {
  std::memcpy(to, &v, sizeof(V));
}

#ifdef HOTOPS_X86
/// AVX-512's mask for the first `bytes` of a vector, which are fewer than all.
inline uint64_t byte_mask(uint64_t bytes) { return (uint64_t{1} << bytes) - 1; }

/// AVX2's, for those of `kWords` words of 4 bytes that lie whole within the first `bytes`.
template <int kWords>
auto word_mask(uint64_t bytes) {
  return [bytes]<int... kWord>(std::integer_sequence<int, kWord...>) {
    return bits_as<Vec<long long, kWords / 2>>(Vec<int32_t, kWords>{4 * kWord + 3 ...} <
                                               static_cast<int>(bytes));
  }(std::make_integer_sequence<int, kWords>{});
}
#endif

/// Fills `to` with `count` elements, from 1 to N - 1, and then zeros. A masked move saves
/// the dozens of cycles that a call of memcpy and the load after it take.
template <class T, int N>
void load_first(T (&to)[N], const T* from, int64_t count) {
  const uint64_t bytes = count * sizeof(T);
#if defined(HOTOPS_X86) && HOTOPS_VECTOR_BYTES == 64
  if constexpr (sizeof(to) == 64) return store(to, _mm512_maskz_loadu_epi8(byte_mask(bytes), from));
  if constexpr (sizeof(to) == 32) return store(to, _mm256_maskz_loadu_epi8(byte_mask(bytes), from));
#elif defined(HOTOPS_X86)
  const auto* words = reinterpret_cast<const int*>(from);
  if constexpr (sizeof(to) == 32 && sizeof(T) >= 4)
    return store(to, _mm256_maskload_epi32(words, word_mask<8>(bytes)));
  if constexpr (sizeof(to) == 16 && sizeof(T) == 2) {
    // The last element may be half of a word.
    using Halves = Vec<uint16_t, 8>;
    const auto last = static_cast<uint16_t>(count - 1);
    const auto whole = bits_as<Halves>(_mm_maskload_epi32(words, word_mask<4>(bytes)));
    return store(to, Halves{0, 1, 2, 3, 4, 5, 6, 7} == last ? load<uint16_t>(from + last) : whole);
  }
#endif
  std::memset(to, 0, sizeof(to));
  std::memcpy(to, from, bytes);
}

/// Stores the first `count` elements of `from`, from 1 to N - 1.
template <class T, int N>
void store_first(T* to, const T (&from)[N], int64_t count) {
  const uint64_t bytes = count * sizeof(T);
#if defined(HOTOPS_X86) && HOTOPS_VECTOR_BYTES == 64
  if constexpr (sizeof(from) == 64)
    return _mm512_mask_storeu_epi8(to, byte_mask(bytes), load<__m512i>(from));
  if constexpr (sizeof(from) == 32)
    return _mm256_mask_storeu_epi8(to, byte_mask(bytes), load<__m256i>(from));
#elif defined(HOTOPS_X86)
  auto* words = reinterpret_cast<int*>(to);
  if constexpr (sizeof(from) == 32 && sizeof(T) >= 4)
    return _mm256_maskstore_epi32(words, word_mask<8>(bytes), load<__m256i>(from));
  if constexpr (sizeof(from) == 16 && sizeof(T) == 2) {
    to[count - 1] = from[count - 1];
    if (count > 1) _mm_maskstore_epi32(words, word_mask<4>(bytes), load<__m128i>(from));
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

inline Vec<int32_t> lane_numbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Vec<int32_t>{kLane...};
  }(std::make_integer_sequence<int, kLanes<int32_t>>{});
}

/// Negative in the lanes whose bits are set.
inline Vec<int32_t> lane_signs(uint32_t lanes) {
  return bits_as<Vec<int32_t>>(splat(lanes) << bits_as<Vec<uint32_t>>(31 - lane_numbers()));
}

/// Every `stride`th float from `from` on, in the lanes whose bits are set. The others get zeros,
/// and their memory is not touched.
inline Vec<float> gather_lanes(const float* from, int32_t stride, uint32_t lanes) {
  const Vec<int32_t> index = lane_numbers() * stride;
  Vec<float> v{};
#if defined(HOTOPS_X86) && HOTOPS_VECTOR_BYTES == 64
  return _mm512_mask_i32gather_ps(v, lanes, bits_as<__m512i>(index), from, sizeof(float));
#elif defined(HOTOPS_X86)
  const auto mask = bits_as<__m256>(lane_signs(lanes));
  return _mm256_mask_i32gather_ps(v, from, bits_as<__m256i>(index), mask, sizeof(float));
#else
  for (int lane = 0; lane < kLanes<float>; ++lane)
    if (lanes >> lane & 1) v[lane] = from[index[lane]];
  return v;
#endif
}

/// The same for a stride of 1.
inline Vec<float> load_lanes(const float* from, uint32_t lanes) {
#if defined(HOTOPS_X86) && HOTOPS_VECTOR_BYTES == 64
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>(lanes), from);
#elif defined(HOTOPS_X86)
  return _mm256_maskload_ps(from, bits_as<__m256i>(lane_signs(lanes)));
#else
  return gather_lanes(from, 1, lanes);
#endif
}

/// Converts each lane to a `To`, which may be twice as large, and stores them.
template <class To, class V>
void store_converted(void* to, V v) {
  const auto converted = convert<To>(v);
  // One register at a time, since g++ copies a larger vector through the stack.
  [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    store(to, __builtin_shufflevector(converted, converted, kLane...));
    if constexpr (sizeof(converted) > kVectorBytes) {
      store(static_cast<To*>(to) + kLanes<To>,
            __builtin_shufflevector(converted, converted, (kLanes<To> + kLane)...));
    }
  }(std::make_integer_sequence<int, kLanes<To>>{});
}

/// a * b + c, fused where the instruction set can.
template <class V>
V multiply_add(V a, V b, V c) {
#ifdef HOTOPS_X86
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return HOTOPS_X86(fmadd_ps)(a, b, c);
  } else {
    return HOTOPS_X86(fmadd_pd)(a, b, c);
  }
#else
  return a * b + c;
#endif
}

inline double multiply_add(double a, double b, double c) {
#ifdef HOTOPS_X86
  return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

/// A NaN stays.
template <class V>
V clamp(V v, V low, V high) {
#ifdef HOTOPS_X86
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return HOTOPS_X86(min_ps)(high, HOTOPS_X86(max_ps)(low, v));
  } else {
    return HOTOPS_X86(min_pd)(high, HOTOPS_X86(max_pd)(low, v));
  }
#else
  v = low > v ? low : v;
  return high < v ? high : v;
#endif
}

/// Whether a comparison of 8-byte lanes holds in all of them.
template <class Mask>
bool all_of(Mask mask) {
#if defined(HOTOPS_X86) && HOTOPS_VECTOR_BYTES == 64
  return _mm512_movepi64_mask(bits_as<__m512i>(mask)) == 0xff;
#elif defined(HOTOPS_X86)
  return _mm256_movemask_pd(bits_as<__m256d>(mask)) == 0xf;
#else
  int64_t all = -1;
  for (int lane = 0; lane < kLanes<int64_t>; ++lane) all &= mask[lane];
  return all != 0;
#endif
}

/// Loads one unsigned `From` into each lane of a vector of the wider unsigned `To`.
template <class To, class From>
Vec<To> load_widened(const void* from) {
  using Narrow = Vec<From, kLanes<To>>;
#ifdef HOTOPS_X86
  if constexpr (sizeof(From) == 2) {
    using Bits = Vec<long long, sizeof(Narrow) / 8>;
    return bits_as<Vec<To>>(HOTOPS_X86(cvtepu16_epi32)(load<Bits>(from)));
  } else {
    const __m128i bytes = sizeof(Narrow) == 4   ? _mm_cvtsi32_si128(load<int>(from))
                          : sizeof(Narrow) == 8 ? _mm_cvtsi64_si128(load<long long>(from))
                                                : load<__m128i>(from);
    return bits_as<Vec<To>>(sizeof(To) == 4 ? HOTOPS_X86(cvtepu8_epi32)(bytes)
                                            : HOTOPS_X86(cvtepu8_epi64)(bytes));
  }
#else
  return convert<To>(load<Narrow>(from));
#endif
}

inline Vec<float> load_halves(const void* from) {
#ifdef HOTOPS_X86
  return HOTOPS_X86(cvtph_ps)(load<Vec<long long, kVectorBytes / 16>>(from));
#else
  using Bits = Vec<uint32_t>;
  const Bits half = load_widened<uint32_t, uint16_t>(from);
  const Bits magnitude = half & 0x7fff;
  const Bits normal = (magnitude << 13) + ((127 - 15) << 23);
  const Bits subnormal = bits_as<Bits>(convert<float>(convert<int32_t>(magnitude)) * 0x1p-24F);
  const Bits finite = magnitude < 0x0400 ? subnormal : normal;
  return bits_as<Vec<float>>((magnitude < 0x7c00 ? finite : normal | 0x7f800000) | (half & 0x8000)
                                                                                       << 16);
#endif
}

/// Rounds to nearest, and ties to even.
inline void store_halves(void* to, Vec<float> v) {
#ifdef HOTOPS_X86
  store(to, HOTOPS_X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT));
#else
  using Bits = Vec<uint32_t>;
  const Bits magnitude = bits_as<Bits>(v) & 0x7fffffff;
  const Vec<float> size = bits_as<Vec<float>>(magnitude);
  const Bits normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats near 0.5 are as far apart as subnormal halves, so the addition does the rounding.
  const Bits subnormal = bits_as<Bits>(size + 0.5F) & 0x7ff;
  const Bits special = magnitude > 0x7f800000 ? splat(0x7e00U) : splat(0x7c00U);
  const Bits half = size < 0x1p-14F ? subnormal : size < 0x1p16F ? normal : special;
  store(to, convert<uint16_t>(half | (bits_as<Bits>(v) >> 16 & 0x8000)));
#endif
}

}  // namespace hotops::ops::cpu::HOTOPS_ISA
