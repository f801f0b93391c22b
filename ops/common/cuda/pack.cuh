// The elements that belong to one aligned 16-byte piece of a result.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace hotops::ops {

inline constexpr int kPackBytes = 16;

/// std::bit_cast for CUDA's 16-bit floats too, which are not trivially copyable.
template <class To, class From>
__device__ To reinterpret(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

/// Items stay packed in words until they are used. An array of narrow items would be spread over a
/// register each as soon as it was loaded, and the thread would wait there for the load.
template <class T, int kSize>
class alignas(sizeof(T) * kSize < kPackBytes ? sizeof(T) * kSize : kPackBytes) Pack {
  template <int kBytes>
  using Unsigned =
      std::conditional_t<kBytes == 1, uint8_t,
                         std::conditional_t<kBytes == 2, uint16_t,
                                            std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;
  using Bits = Unsigned<sizeof(T)>;
  using Word = Unsigned<sizeof(T) == 8 ? 8 : sizeof(T) * kSize == 2 ? 2 : 4>;
  static constexpr int kItemBits = 8 * sizeof(T);
  static constexpr int kPerWord = 8 * sizeof(Word) / kItemBits;
  static constexpr int kWords = kSize / kPerWord;

 public:
  /// The pack of item(0), item(1) and so on.
  template <class Function>
  __device__ static Pack of(const Function& item) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kSize; ++i)
      pack.words_[i / kPerWord] |= bits(item(i)) << (i % kPerWord * kItemBits);
    return pack;
  }

  __device__ T operator[](int i) const {
    return reinterpret<T>(static_cast<Bits>(words_[i / kPerWord] >> (i % kPerWord * kItemBits)));
  }

  /// The pack whose words are function(0), function(1) and so on.
  template <class Function>
  __device__ static Pack of_words(const Function& function) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kWords; ++i) pack.words_[i] = function(i);
    return pack;
  }

  __device__ Word word(int i) const { return words_[i]; }

  /// To global memory that is aligned as a pack is. The compiler would split a plain assignment up,
  /// to share code with a neighbouring store of single items.
  __device__ void write(T* first) const {
    const auto whole = reinterpret<uint4>(words_);
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(first), "r"(whole.x),
                 "r"(whole.y), "r"(whole.z), "r"(whole.w));
  }

  /// The first `count` items alone.
  __device__ void write(T* first, int count) const {
    if (count >= kSize) return write(first);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i < count) first[i] = (*this)[i];
    }
  }

 private:
  __device__ static Word bits(T value) { return reinterpret<Bits>(value); }

  Word words_[kWords];
};

}  // namespace hotops::ops
