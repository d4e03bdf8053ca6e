// The caller's own tensors, such as dense weights, as a checkpoint carries them.
#pragma once

#include <string>
#include <vector>

#include "../core/float16.hpp"
#include "../detail/base/access.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

template <class T>
std::string dtype_of() {
  static_assert(!std::is_same_v<T, long double> && sizeof(T) <= 8 &&
                    (std::is_arithmetic_v<T> || std::is_same_v<T, std::byte> || std::is_same_v<T, Half> ||
                     std::is_same_v<T, BFloat16>),
                "tbe: a tensor holds floats, doubles, Half, BFloat16, integers, bools or bytes");
  if (std::is_same_v<T, bool>) return "BOOL";
  if (std::is_same_v<T, BFloat16>) return "BF16";
  const bool is_real = std::is_floating_point_v<T> || std::is_same_v<T, Half>;
  // Whether char is signed depends on the processor, and a file must not.
  const bool is_signed = std::is_signed_v<T> && !std::is_same_v<T, char>;
  return (is_real ? "F" : is_signed ? "I" : "U") + std::to_string(8 * sizeof(T));
}

}  // namespace detail::io

/// The type and the shape of a tensor.
struct TensorInfo {
  std::string dtype;                ///< As safetensors names it, such as "F32" or "I64".
  std::vector<std::int64_t> shape;  ///< Its extents, the outermost first.
};

/// Contiguous elements of the caller's, which `save` reads or `load` fills. It does not own them. They may be float,
/// double, Half, BFloat16, bool, `std::byte` or any integer. With CUDA they may be on the host or on the GPU.
class TensorView {
 public:
  /// An empty vector of floats.
  TensorView() = default;

  /// Views a Span or a container, such as a `std::vector`, as a tensor of one dimension.
  template <class Values, class T = std::remove_pointer_t<decltype(std::declval<Values&>().data())>,
            std::enable_if_t<is_viewable_as<Values, T>, int> = 0>
  TensorView(Values&& values)  // NOLINT(bugprone-forwarding-reference-overload): a TensorView has no data()
      : TensorView(values, {detail::size_of(values)}) {}

  /// Views them with a shape, whose product must be their number.
  template <class Values, class T = std::remove_pointer_t<decltype(std::declval<Values&>().data())>,
            std::enable_if_t<is_viewable_as<Values, T>, int> = 0>
  TensorView(Values&& values, std::vector<std::int64_t> shape)
      : info_{detail::io::dtype_of<std::remove_const_t<T>>(), std::move(shape)},
        contents_{values.data(), detail::size_of(values) * std::int64_t{sizeof(T)}, std::is_const_v<T>} {}

  /// Its type and its shape.
  const TensorInfo& info() const { return info_; }

 private:
  friend detail::Access;

  struct Contents {
    const void* data;
    std::int64_t bytes;
    bool is_const;
  };

  TensorInfo info_{"F32", {0}};
  Contents contents_{};
};

TBE_NAMESPACE_END
