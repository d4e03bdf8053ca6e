// The kinds of file, the options of saving and loading them, and the report of a load.
#pragma once

#include <initializer_list>
#include <map>

#include "../core/row_format.hpp"
#include "tensor_view.hpp"

TBE_NAMESPACE_BEGIN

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
  /// Loads into tables that have grown, shrunk, been added, dropped or reordered. It finds each table by its name,
  /// loads the rows that both sides have, and leaves the rest as it is. The LoadReport lists that rest.
  bool partial = false;
  /// Checksums::ignore loads a file that was edited on purpose.
  Checksums checksums = Checksums::verify;
  /// Views to fill from the tensors of these names, which must have the same type and shape.
  std::map<std::string, TensorView> tensors{};
  /// Strings to set to those of these keys. If a load fails, they and the tensors are as unchanged as the tables.
  std::map<std::string, std::string*> strings{};
};

/// How the server that a delta is for stores its rows.
struct DeltaOptions {
  /// The server's format for each table. By default they are the trainer's own element type.
  std::vector<RowFormat> formats{};
  /// The server's exponent, for tables in RowFormat::fp8.
  Fp8Format fp8{};
  /// For each table, the rows of all its shards together. By default it ends where its last shard in this owner does.
  std::vector<std::int64_t> total_rows{};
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
  /// The files' rows that the owner has no place for, such as those of a table that was dropped.
  std::vector<TableRows> unused;
};

TBE_NAMESPACE_END
