#pragma once

#include <cstddef>
#include <type_traits>

#include "kernelscope/kernel/min_max.hpp"
#include "kernelscope/kernel/number_cast.hpp"

namespace kernelscope {
namespace detail {

/// The widest load or store that every supported card has.
inline constexpr std::size_t widest_access_bytes = 16;

KS_HOST_DEVICE constexpr std::size_t lowest_set_bit(std::size_t value) { return value & (0 - value); }

/// It divides the size, so a vector never has padding and an array of vectors is an array of their elements.
template <class T>
KS_HOST_DEVICE constexpr std::size_t vector_alignment(int count) {
  const std::size_t natural = lowest_set_bit(sizeof(T) * count);
  const std::size_t useful = natural < widest_access_bytes ? natural : widest_access_bytes;
  return count == 1 || useful < alignof(T) ? alignof(T) : useful;
}

}  // namespace detail

/// N elements that are loaded and stored in as few instructions as their size allows. Cast a pointer to it.
template <class T, int N>
struct alignas(detail::vector_alignment<T>(N)) aligned_vector {
  static_assert(N > 0, "an aligned_vector has at least one element");
  using value_type = T;

  T values[N];

  template <class Value>
  KS_HOST_DEVICE static aligned_vector filled(const Value& value) {
    const T element = detail::number_cast<T>(value);
    aligned_vector result;
    for (T& each : result.values) each = element;
    return result;
  }

  KS_HOST_DEVICE static constexpr int size() { return N; }
  KS_HOST_DEVICE constexpr T& operator[](int index) { return values[index]; }
  KS_HOST_DEVICE constexpr const T& operator[](int index) const { return values[index]; }
  KS_HOST_DEVICE constexpr T* begin() { return values; }
  KS_HOST_DEVICE constexpr const T* begin() const { return values; }
  KS_HOST_DEVICE constexpr T* end() { return values + N; }
  KS_HOST_DEVICE constexpr const T* end() const { return values + N; }
};

template <class To, class From, int N>
KS_HOST_DEVICE aligned_vector<To, N> vector_cast(aligned_vector<From, N> vector) {
  aligned_vector<To, N> result;
  for (int i = 0; i < N; ++i) result[i] = detail::number_cast<To>(vector[i]);
  return result;
}

namespace detail {

template <class T, class Scalar>
using if_scalar_operand = std::enable_if_t<std::is_constructible_v<widened<T>, widened<Scalar>>, int>;

/// A scalar beside a vector of narrow floats stays a float. Beside a vector of integers it must be an integer.
template <class T, class Scalar>
KS_HOST_DEVICE widened<T> scalar_operand(const Scalar& scalar) {
  static_assert(!std::is_integral_v<T> || !std::is_floating_point_v<widened<Scalar>>,
                "a float would lose its fraction beside a vector of integers: use vector_cast");
  return number_cast<widened<T>>(scalar);
}

}  // namespace detail

// Vectors are taken by value: that makes one wide load of an operand in memory, where a reference would make N.
#define KS_DETAIL_VECTOR_OPERATOR(op)                                                                      \
  template <class T, int N>                                                                                \
  KS_HOST_DEVICE aligned_vector<T, N> operator op(aligned_vector<T, N> a, aligned_vector<T, N> b) {        \
    for (int i = 0; i < N; ++i) a[i] = detail::number_cast<T>(detail::widen(a[i]) op detail::widen(b[i])); \
    return a;                                                                                              \
  }                                                                                                        \
  template <class T, int N, class Scalar, detail::if_scalar_operand<T, Scalar> = 0>                        \
  KS_HOST_DEVICE aligned_vector<T, N> operator op(aligned_vector<T, N> a, Scalar b) {                      \
    for (T& each : a) each = detail::number_cast<T>(detail::widen(each) op detail::scalar_operand<T>(b));  \
    return a;                                                                                              \
  }                                                                                                        \
  template <class T, int N, class Scalar, detail::if_scalar_operand<T, Scalar> = 0>                        \
  KS_HOST_DEVICE aligned_vector<T, N> operator op(Scalar a, aligned_vector<T, N> b) {                      \
    for (T& each : b) each = detail::number_cast<T>(detail::scalar_operand<T>(a) op detail::widen(each));  \
    return b;                                                                                              \
  }                                                                                                        \
  template <class T, int N, class Other>                                                                   \
  KS_HOST_DEVICE aligned_vector<T, N>& operator op## = (aligned_vector<T, N> & a, const Other& b) {        \
    return a = a op b;                                                                                     \
  }

KS_DETAIL_VECTOR_OPERATOR(+)
KS_DETAIL_VECTOR_OPERATOR(-)
KS_DETAIL_VECTOR_OPERATOR(*)
KS_DETAIL_VECTOR_OPERATOR(/)
#undef KS_DETAIL_VECTOR_OPERATOR

template <class T, int N>
KS_HOST_DEVICE aligned_vector<T, N> operator-(aligned_vector<T, N> a) {
  for (T& each : a) each = detail::number_cast<T>(-detail::widen(each));
  return a;
}

template <class T, int N>
KS_HOST_DEVICE aligned_vector<T, N> min(aligned_vector<T, N> a, aligned_vector<T, N> b) {
  for (int i = 0; i < N; ++i) a[i] = kernelscope::min(a[i], b[i]);
  return a;
}

template <class T, int N>
KS_HOST_DEVICE aligned_vector<T, N> max(aligned_vector<T, N> a, aligned_vector<T, N> b) {
  for (int i = 0; i < N; ++i) a[i] = kernelscope::max(a[i], b[i]);
  return a;
}

}  // namespace kernelscope
