// Checkpoints of an EmbeddingBags or a QuantizedBags, as safetensors files. This header needs nlohmann/json and POSIX.
#pragma once

#include "../embedding_bags.hpp"
#include "detail/background.hpp"
#include "detail/loading.hpp"
#include "file_info.hpp"

TBE_NAMESPACE_BEGIN

template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_save(const Bags& bags, const std::string& path, const SaveOptions& options = {},
                                           typename Bags::On on = {}) {
  return detail::io::attempt_paused(bags, on, [&]() -> FileStatus {
    detail::io::Checkpoint checkpoint;
    TBE_DETAIL_TRY(checkpoint.describe(bags, on.or_else(bags.device())));
    TBE_DETAIL_TRY(checkpoint.open(path, options));
    return checkpoint.write_all(options.tensors);
  });
}

/// Writes a checkpoint with all that resuming or serving needs, and returns when it is on disk. A save that fails or is
/// killed leaves the old file whole. Lookups may run beside it, and updates may not.
/// @param bags An EmbeddingBags or a QuantizedBags.
/// @param path The file to write or replace.
/// @param options The caller's own tensors and strings and, for shards, the sizes of the whole tables.
/// @throws Error If the file cannot be written, another save is writing it, or `options` does not fit the tables.
template <class Bags>
void save(const Bags& bags, const std::string& path, const SaveOptions& options = {}, typename Bags::On on = {}) {
  check(try_save(bags, path, options, on));
}

/// A save that `begin_save` has begun. It can be moved but not copied. Destroying it or assigning to it waits for the
/// save, but only `wait` reports a failure.
class PendingSave {
 public:
  /// No save, which counts as done.
  PendingSave() = default;
  /// Takes over the other's save.
  PendingSave(PendingSave&& other) noexcept : contents_(std::exchange(other.contents_, {})) {}
  /// Waits for its own save, and takes over the other's.
  PendingSave& operator=(PendingSave&& other) noexcept {
    PendingSave last(std::move(other));
    std::swap(contents_, last.contents_);
    return *this;
  }
  /// Waits for the save.
  ~PendingSave() { static_cast<void>(try_wait()); }

  /// Whether the file is on disk, or the save has failed. It never waits.
  bool done() const {
    return !contents_.outcome.valid() ||
           contents_.outcome.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  /// Returns when the file is on disk.
  /// @throws Error For any cause of `save`, or if the owner was destroyed first. The old file is then whole.
  TBE_DETAIL_ERROR_ABI void wait() const { check(try_wait()); }
  FileStatus try_wait() const { return contents_.outcome.valid() ? contents_.outcome.get() : contents_.start; }

 private:
  friend detail::Access;
  struct Contents {
    FileStatus start;
    std::shared_future<FileStatus> outcome;
  } contents_;
};

/// Begins to write the file that `save` would write now, on a thread of its own, while training goes on. It reports no
/// error itself. It first waits for the owner's last save. It makes the whole save before it returns if a graph has
/// captured the owner, or the device is one of your own.
/// @param trainer An EmbeddingBags. Nothing may write through views of its `memory` until the save is done.
/// @param path The file to write or replace.
/// @param options As for `save`, and the bound on memory. Its tensors may change once this call has returned.
template <class Bags>
[[nodiscard]] TBE_DETAIL_OUT_OF_LINE PendingSave begin_save(const Bags& trainer, const std::string& path,
                                                            const SaveOptions& options = {},
                                                            typename Bags::On on = {}) {
  static_assert(!detail::io::is_quantized<Bags>, "tbe: begin_save is for an EmbeddingBags; save a server with save");
  PendingSave pending;
  auto& contents = detail::Access::contents(pending);
  static_cast<void>(contents.start = detail::io::attempt_paused(trainer, on, [&]() -> FileStatus {
                      auto checkpoint = std::make_shared<detail::io::Checkpoint>();
                      const auto& device = on.or_else(trainer.device());
                      TBE_DETAIL_TRY(checkpoint->describe(trainer, device));
                      TBE_DETAIL_TRY(checkpoint->open(path, options));
                      return detail::io::start_save(trainer, std::move(checkpoint), options, device, contents.outcome);
                    }));
  return pending;
}

/// It leaves `report` as it was on failure.
template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_load(Bags& bags, const PathList& paths, const LoadOptions& options,
                                           LoadReport& report, typename Bags::On on = {}) {
  return detail::io::attempt_paused(bags, on, [&]() -> FileStatus {
    namespace io = detail::io;
    const auto& device = on.or_else(bags.device());
    auto& model = detail::Access::model(bags);
    io::OwnerView view;
    TBE_DETAIL_TRY(io::read_view(bags, device, view));
    io::describe_poolings(bags, device, view);
    LoadReport left_out;
    TBE_DETAIL_TRY(io::past_caches(bags, device, [&] { return io::Loader(view, options).load(paths, left_out); }));
    if (!options.weights_only) {
      bags.set_history(view.manifest.history());
      if constexpr (!io::is_quantized<Bags>) {
        model.unsent_until = view.manifest.unsent_until;
        // The owner keeps a copy of the seed on the host.
        TBE_DETAIL_TRY(bags.try_set_seed(view.manifest.record.seed, device));
      }
      if (view.manifest.lists_lag) model.list_everything();
      for (int place = 0; place < bags.layout().table_count(); ++place) {
        io::LiveTable& table = Span(view.tables)[place];
        if (table.saved_start) TBE_DETAIL_TRY(model.suggest_start(place, *table.saved_start, device));
        model.set_ahead(place, std::move(table.ahead));
        if (table.dropped_keys != 0) model.note_change();
      }
    }
    report = std::move(left_out);
    return {};
  });
}

template <class Bags>
FileStatus try_load(Bags& bags, const PathList& paths, const LoadOptions& options = {}, typename Bags::On on = {}) {
  LoadReport report;
  return try_load(bags, paths, options, report, on);
}

/// Fills an owner from one checkpoint or from the shards of one, and returns when it is done. It finds each table by
/// its id and name, and takes its rows, its optimizer state, the step record and the version. A QuantizedBags can also
/// load training tables, which it quantizes. A keyed table gives up its keys for those that were saved.
/// @param bags An EmbeddingBags or a QuantizedBags.
/// @param paths One file or several. Each row that the owner needs must be in exactly one.
/// @param options Whether to take only the weights or only what both sides have, or to allow other optimizer settings.
/// @return The rows that it left alone, and those of the files that it did not use.
/// @throws Error If a file cannot be read or is corrupt, or does not match the tables, the optimizer or the other
///   files. All of that is checked before any table changes. Only a disk or a device that fails during the copy leaves
///   the tables partly loaded.
template <class Bags>
LoadReport load(Bags& bags, const PathList& paths, const LoadOptions& options = {}, typename Bags::On on = {}) {
  LoadReport report;
  check(try_load(bags, paths, options, report, on));
  return report;
}

TBE_DETAIL_OUT_OF_LINE inline FileStatus try_tensor_shape(const std::string& path, const std::string& name,
                                                          Shape& shape, Checksums checksums = Checksums::verify) {
  return detail::without_throwing([&]() -> FileStatus {
    detail::io::ForeignTensor tensor;
    TBE_DETAIL_TRY(tensor.open(path, name, checksums));
    shape = tensor.shape();
    return {};
  });
}

/// Finds the rows and the columns of a matrix in any safetensors file.
/// @param name The tensor's name in it.
/// @param checksums Checksums::ignore takes a file that was edited on purpose.
/// @throws Error If the file cannot be read, has no such tensor, or that is not a matrix of F32, F16 or BF16.
TBE_DETAIL_ERROR_ABI inline Shape tensor_shape(const std::string& path, const std::string& name,
                                               Checksums checksums = Checksums::verify) {
  Shape shape;
  check(try_tensor_shape(path, name, shape, checksums));
  return shape;
}

TBE_DETAIL_OUT_OF_LINE inline FileStatus try_read_tensor(const std::string& path, const std::string& name,
                                                         const TensorView& view,
                                                         Checksums checksums = Checksums::verify) {
  return detail::without_throwing([&]() -> FileStatus {
    detail::io::TensorReader file;
    TBE_DETAIL_TRY(file.open(path, {checksums}));
    if (file.find(name) == nullptr) return detail::io::no_tensor(file, name);
    const Cpu host;
    detail::io::Transfers transfers(detail::io::copy_on(host));
    TBE_DETAIL_TRY(detail::io::add_view(file, *file.find(name), view, transfers));
    return transfers.run();
  });
}

/// Fills host memory from a tensor of any safetensors file, with no owner. `inspect` lists a checkpoint's.
/// @param name The tensor's name in it.
/// @param view Receives the elements. It has the tensor's type and shape.
/// @param checksums Checksums::ignore takes a file that was edited on purpose.
/// @throws Error If the file cannot be read or is damaged, or has no such tensor. The elements then do not change.
TBE_DETAIL_ERROR_ABI inline void read_tensor(const std::string& path, const std::string& name, const TensorView& view,
                                             Checksums checksums = Checksums::verify) {
  check(try_read_tensor(path, name, view, checksums));
}

template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_load_tensor(Bags& bags, int table, const std::string& path,
                                                  const std::string& name, Checksums checksums,
                                                  typename Bags::On on = {}) {
  return detail::io::attempt_paused(bags, on, [&]() -> FileStatus {
    TBE_DETAIL_TRY(detail::check_table_number(bags.layout(), table));
    detail::io::ForeignTensor tensor;
    TBE_DETAIL_TRY(tensor.open(path, name, checksums));
    const auto& device = on.or_else(bags.device());
    return detail::io::past_caches(bags, device, [&] { return tensor.load(detail::io::view_of(bags, device), table); });
  });
}

template <class Bags>
FileStatus try_load_tensor(Bags& bags, int table, const std::string& path, const std::string& name,
                           typename Bags::On on = {}) {
  return try_load_tensor(bags, table, path, name, Checksums::verify, on);
}

/// Sets one table's weights from a matrix in any safetensors file, as `write_rows` would, and returns when it is done.
/// A shard takes its own rows of the matrix.
/// @param bags An EmbeddingBags or a QuantizedBags.
/// @param name The name of a matrix of F32, F16 or BF16 in it.
/// @throws Error If there is no such table, the file cannot be read, or it has no such matrix of the table's shape. A
///   quantized table also refuses a value that its format cannot hold.
template <class Bags>
void load_tensor(Bags& bags, int table, const std::string& path, const std::string& name, typename Bags::On on = {}) {
  check(try_load_tensor(bags, table, path, name, on));
}

/// The form of `load_tensor` that, with Checksums::ignore, takes a file that was edited on purpose.
template <class Bags>
void load_tensor(Bags& bags, int table, const std::string& path, const std::string& name, Checksums checksums,
                 typename Bags::On on = {}) {
  check(try_load_tensor(bags, table, path, name, checksums, on));
}

TBE_NAMESPACE_END
