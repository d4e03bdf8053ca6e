// The kinds of file, the options of saving and loading them, and the report of a load.
#pragma once

#include <initializer_list>
#include <map>
#include <vector>

#include "../core/row_format.hpp"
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

/// What wrote a file.
enum class FileKind {
  training,   ///< `save`, of an EmbeddingBags.
  quantized,  ///< `save`, of a QuantizedBags.
  delta,      ///< `save_delta`.
};

/// Whether a call that reads a file holds it to its checksums.
enum class Checksums {
  verify,  ///< Refuses a file whose header, or any block that the call reads, does not match.
  ignore,  ///< Takes a file that was edited on purpose. Every other check is still made.
};

/// What `save` cannot tell from the tables.
struct SaveOptions {
  /// For each table, the rows of all its shards together. By default it ends where its last shard in this owner does.
  std::vector<std::int64_t> total_rows{};
  /// The caller's own tensors, such as dense weights, by their names in the file.
  std::map<std::string, TensorView> tensors{};
  /// The caller's own strings of UTF-8, such as the place in the data. "tbe" and keys that start with "tbe_" are taken.
  std::map<std::string, std::string> strings{};
  /// For `begin_save`: the most host memory for old rows, keys and tensors. By default it is an eighth of the tables.
  std::optional<std::size_t> extra_bytes{};
};

/// An argument that takes one path or several: a string, a braced list of strings, or a vector of them.
class PathList : public std::vector<std::string> {
 public:
  /// One path.
  template <class Path, std::enable_if_t<std::is_convertible_v<const Path&, std::string>, int> = 0>
  PathList(const Path& one) : vector(1, one) {}
  /// The paths in a vector.
  PathList(std::vector<std::string> several) : vector(std::move(several)) {}
  /// The paths in a braced list.
  PathList(std::initializer_list<std::string> several) : vector(several) {}
};

/// What `load` may leave out, and what else it takes.
struct LoadOptions {
  /// Takes only the weights, as `write_rows` would, from a checkpoint of any optimizer and format.
  bool weights_only = false;
  /// Resumes even if the optimizer's settings, such as `eps`, are not those that were saved.
  bool allow_other_settings = false;
  /// Loads into tables that have grown, shrunk, been widened, added, dropped or reordered. It finds each table by its
  /// name, loads the rows and columns that both sides have, and leaves the rest as it is. The LoadReport lists the rows
  /// of that rest. A keyed table that has no room for all its keys keeps those that its Eviction would give up last,
  /// and its new columns start as those of a new key would.
  bool partial = false;
  Checksums checksums = Checksums::verify;  ///< Checksums::ignore loads a file that was edited on purpose.
  /// Views to fill from the tensors of these names, which must have the same type and shape.
  std::map<std::string, TensorView> tensors{};
  /// Strings to set to those of these keys. If a load fails, they and the tensors are as unchanged as the tables.
  std::map<std::string, std::string*> strings{};
  /// For each table that has been renamed: its name in the files, and its name now.
  std::map<std::string, std::string> renamed{};
};

/// How the server that a delta is for stores its rows, and what else the delta carries.
struct DeltaOptions {
  /// The server's format for each table. By default they are the trainer's own element type.
  std::vector<RowFormat> formats{};
  Fp8Format fp8{};  ///< The server's exponent, for tables in RowFormat::fp8.
  /// For each table, the rows of all its shards together. By default it ends where its last shard in this owner does.
  std::vector<std::int64_t> total_rows{};
  std::map<std::string, TensorView> tensors{};   ///< As in SaveOptions: dense weights can arrive with their rows.
  std::map<std::string, std::string> strings{};  ///< As in SaveOptions.
};

/// One of the files that `save_deltas` writes.
struct DeltaFile {
  std::string path;        ///< The file to write or replace.
  DeltaOptions options{};  ///< How the servers that it is for store their rows.
};

/// Consecutive rows of one table.
struct TableRows {
  std::string name;            ///< The table's name.
  int table = -1;              ///< Its place in the owner's layout, or -1 for a table in a file.
  std::int64_t first_row = 0;  ///< The first of the rows, numbered in the whole table if this is a shard.
  std::int64_t rows = 0;       ///< How many there are.
};

/// What `load` left out, on both sides.
struct LoadReport {
  /// The owner's rows that no file had, which keep their values and their state. Only `LoadOptions::partial` leaves
  /// any.
  std::vector<TableRows> left_alone;
  /// The files' rows that the owner has no place for, such as those of a table that was dropped. The keys
  /// that a table has left out count as rows that follow its last.
  std::vector<TableRows> unused;
};

TBE_NAMESPACE_END
