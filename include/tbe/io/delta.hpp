// Deltas: the rows that training has changed, as a file that takes a server from one version to the next.
#pragma once

#include "checkpoint.hpp"
#include "detail/delta_progress.hpp"
#include "detail/delta_writer.hpp"

TBE_NAMESPACE_BEGIN

/// A delta that has been read and checked, in the device memory of one owner. `prepare_delta` fills it.
class PreparedDelta {
 public:
  /// The number of rows that it has for the owner, erased keys among them. It is 0 until a `prepare_delta` succeeds.
  std::int64_t size() const { return contents_.prepared ? contents_.size() : 0; }
  /// Whether `commit_delta` has written them all.
  bool done() const { return contents_.done(); }

 private:
  friend detail::Access;
  detail::EmptiedByMove<detail::io::DeltaProgress> contents_;
};

template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_save_deltas(Bags& trainer, const std::vector<DeltaFile>& files,
                                                  typename Bags::On on = {}) {
  static_assert(!detail::io::is_quantized<Bags>, "tbe: deltas come from an EmbeddingBags");
  return detail::io::attempt_paused(trainer, on, [&]() -> FileStatus {
    const auto& device = on.or_else(trainer.device());
    using Model = detail::io::ModelOf<Bags>;
    Model& model = detail::Access::model(trainer);
    detail::RowList changed;
    TBE_DETAIL_TRY(detail::io::call_model(trainer, device, &Model::list_unsent, model.files(), changed));
    detail::Buffer staging;
    const auto gather = [&](detail::Range entries, Span<float> values) -> Status {
      const std::size_t bytes = values.size() * sizeof(float);
      TBE_DETAIL_TRY(staging.reserve(bytes, detail::MemorySource(device), "the rows of a delta"));
      const Span on_device(reinterpret_cast<float*>(staging.bytes().data()), values.size());
      TBE_DETAIL_TRY(detail::Access::gather(trainer, detail::part_of(changed.ids, entries), on_device, device));
      return device.copy(values.data(), on_device.data(), bytes);
    };
    detail::io::OwnerView view;
    TBE_DETAIL_TRY(detail::io::read_view(trainer, device, view));
    if (view.manifest.identity == History::unnamed || view.manifest.identity == detail::strayed) {
      detail::io::Checkpoint unwritten;
      TBE_DETAIL_TRY(unwritten.describe(trainer, device));
      TBE_DETAIL_TRY(unwritten.find_identity(view.manifest.identity));
    }
    for (int table = 0; table < trainer.layout().table_count(); ++table)
      if (trainer.layout().table(table).keys)
        TBE_DETAIL_TRY(trainer.try_key_counts(table, Span(view.tables)[table].index.counts));
    const auto keys = [&](std::size_t table) { return Span(model.known_keys(static_cast<int>(table))); };
    detail::io::DeltaWriter writer(changed, gather, {view.tables.size(), keys});
    FileStatus written = writer.write(view, files);
    if (!writer.is_out()) return written;
    trainer.set_history(view.manifest.history());
    TBE_DETAIL_TRY(detail::io::call_model(trainer, device, &Model::mark_saved));
    return written;
  });
}

/// Writes one publication as several deltas, one for each fleet of servers with formats of its own. They all lead to
/// the same version. It is otherwise like `save_delta`, and no file is replaced until all are on disk.
/// @param trainer An EmbeddingBags that was made with TrainingOptions::track_changes.
/// @param files The path and the options of each delta.
/// @throws Error If there are no files, or for any cause of `save_delta` in any of them. Nothing is then published,
///   unless the first file was already in place. The trainer then goes on from it, and the message says how to finish.
template <class Bags>
void save_deltas(Bags& trainer, const std::vector<DeltaFile>& files, typename Bags::On on = {}) {
  check(try_save_deltas(trainer, files, on));
}

template <class Bags>
FileStatus try_save_delta(Bags& trainer, const std::string& path, const DeltaOptions& options = {},
                          typename Bags::On on = {}) {
  return detail::without_throwing([&] { return try_save_deltas(trainer, {{path, options}}, on); });
}

/// Writes the rows that have changed since the last delta, in the server's formats, and the keys that have gone. Only
/// once the file is on disk does it mark them published and give the trainer its next version, so a failure loses
/// nothing.
/// @param trainer An EmbeddingBags that was made with TrainingOptions::track_changes.
/// @param path The file to write or replace.
/// @param options How the server stores its rows.
/// @throws Error If the trainer does not track changes, the options do not fit its tables, a row has a value that is
///   not finite or that its format cannot hold, or the file cannot be written.
template <class Bags>
void save_delta(Bags& trainer, const std::string& path, const DeltaOptions& options = {}, typename Bags::On on = {}) {
  check(try_save_delta(trainer, path, options, on));
}

template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_prepare_delta(const Bags& server, const std::string& path, PreparedDelta& result,
                                                    const LoadOptions& options, typename Bags::On on = {}) {
  namespace io = detail::io;
  return io::attempt(server, [&]() -> FileStatus {
    const auto& device = on.or_else(server.device());
    // The commit of another delta may grow a table meanwhile.
    const auto between_commits = [&](const auto& call) -> FileStatus {
      return io::is_quantized<Bags> ? io::attempt_paused(server, on, call) : call();
    };
    io::DeltaProgress& delta = detail::Access::contents(result);
    delta.prepared = false;
    delta.rows = {};
    io::OwnerView view;
    TBE_DETAIL_TRY(between_commits([&] { return view = io::view_of(server, device), FileStatus(); }));
    TBE_DETAIL_TRY(io::DeltaReader(view, delta.rows).read(path, options));
    TBE_DETAIL_TRY(between_commits([&]() -> FileStatus { return io::DeltaCommit(server, delta, device).place(); }));
    TBE_DETAIL_TRY(io::DeltaCommit(server, delta, device).anticipate());
    delta.path = path;
    delta.committed = -1;
    delta.prepared = true;
    return {};
  });
}

template <class Bags>
FileStatus try_prepare_delta(const Bags& server, const std::string& path, PreparedDelta& result, Checksums checksums,
                             typename Bags::On on = {}) {
  return try_prepare_delta(server, path, result, LoadOptions{false, false, false, checksums}, on);
}

template <class Bags>
FileStatus try_prepare_delta(const Bags& server, const std::string& path, PreparedDelta& result,
                             typename Bags::On on = {}) {
  return try_prepare_delta(server, path, result, Checksums::verify, on);
}

/// Reads a delta and checks all of it but its version, for `commit_delta` to write. It quantizes rows that have more
/// bits than the server's. It touches no table, so it may run beside lookups and commits. It returns when it is done.
/// @param server The owner that the delta is for. It may hold only some of the delta's tables or rows.
/// @param result Receives the rows.
/// @throws Error If the file cannot be read, is corrupt or is no delta, its tables are not the server's, its rows
///   are neither in the server's formats nor wider, a value does not fit those formats, or memory runs out.
template <class Bags>
void prepare_delta(const Bags& server, const std::string& path, PreparedDelta& result, typename Bags::On on = {}) {
  check(try_prepare_delta(server, path, result, on));
}

/// The form of `prepare_delta` that, with Checksums::ignore, takes a file that was edited on purpose.
template <class Bags>
void prepare_delta(const Bags& server, const std::string& path, PreparedDelta& result, Checksums checksums,
                   typename Bags::On on = {}) {
  check(try_prepare_delta(server, path, result, checksums, on));
}

/// The form of `prepare_delta` that also reads the delta's tensors and strings. The `commit_delta` that writes its last
/// row fills them in, so they must last until then. Of the options it takes only those and `checksums`.
template <class Bags>
void prepare_delta(const Bags& server, const std::string& path, PreparedDelta& result, const LoadOptions& options,
                   typename Bags::On on = {}) {
  check(try_prepare_delta(server, path, result, options, on));
}

template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_commit_delta(Bags& server, PreparedDelta& prepared,
                                                   std::int64_t rows = limits::row_ids, typename Bags::On on = {}) {
  return detail::io::attempt(server, [&]() -> FileStatus {
    detail::io::DeltaProgress& delta = detail::Access::contents(prepared);
    if (rows < 1) return detail::invalid("a slice of a delta has at least 1 row, not {}", rows);
    TBE_DETAIL_TRY(delta.check_follows(server.history()));
    // A load since the last slice may have undone it.
    const bool continues = server.version() != delta.rows.from_version && delta.committed > 0 && !delta.done();
    const std::int64_t first = continues ? delta.committed : 0;
    const std::int64_t count = detail::min(rows, delta.size() - first);
    const auto& device = on.or_else(server.device());
    detail::io::DeltaCommit commit(server, delta, device);
    TBE_DETAIL_TRY(commit.fit());
    if (first == 0) TBE_DETAIL_TRY(commit.begin(server));
    detail::Access::model(server).note_change();
    // If the device fails within a slice, only this delta leads on from there.
    server.set_history(delta.halfway());
    TBE_DETAIL_TRY(commit.write({first, first + count}));
    if (first + count == delta.size()) TBE_DETAIL_TRY(delta.rows.extras.hand_over(device));
    delta.committed = first + count;
    server.set_history(delta.reached());
    return {};
  });
}

/// Writes the next rows of a prepared delta, and with the last of them moves the server to the delta's version. Lookups
/// must not run beside it. On CUDA it only queues the writes, but the first call may wait to count a shard's keys.
/// The first call grows a server's keyed table that is too small for the trainer's keys, unless a graph has captured
/// it.
/// @param server The owner that the delta was prepared for.
/// @param prepared What `prepare_delta` filled. Its `done()` says when all rows are written.
/// @param rows The most rows to write in this call, by default all.
/// @throws Error If `rows` is less than 1, the delta was not prepared, it does not lead from the server's version, or a
///   shard has no room for its keys. The tables then do not change.
template <class Bags>
void commit_delta(Bags& server, PreparedDelta& prepared, std::int64_t rows = limits::row_ids,
                  typename Bags::On on = {}) {
  check(try_commit_delta(server, prepared, rows, on));
}

template <class Bags>
FileStatus try_load_delta(Bags& server, const std::string& path, const LoadOptions& options,
                          typename Bags::On on = {}) {
  return detail::io::attempt(server, [&]() -> FileStatus {
    PreparedDelta delta;
    TBE_DETAIL_TRY(try_prepare_delta(server, path, delta, options, on));
    TBE_DETAIL_TRY(try_commit_delta(server, delta, limits::row_ids, on));
    return on.or_else(server.device()).copy(nullptr, nullptr, 0);
  });
}

template <class Bags>
FileStatus try_load_delta(Bags& server, const std::string& path, Checksums checksums, typename Bags::On on = {}) {
  return try_load_delta(server, path, LoadOptions{false, false, false, checksums}, on);
}

template <class Bags>
FileStatus try_load_delta(Bags& server, const std::string& path, typename Bags::On on = {}) {
  return try_load_delta(server, path, Checksums::verify, on);
}

/// Reads a delta, writes all its rows and moves the server to its version, and returns when it is done. Lookups must
/// not run beside it.
/// @param server The owner that the delta is for. It may hold only some of the delta's tables or rows.
/// @throws Error If the file cannot be read, is corrupt or is no delta, its tables or rows do not fit the server's,
///   or it does not lead from the server's version in the server's history. The tables then do not change.
template <class Bags>
void load_delta(Bags& server, const std::string& path, typename Bags::On on = {}) {
  check(try_load_delta(server, path, on));
}

/// The form of `load_delta` that, with Checksums::ignore, takes a file that was edited on purpose.
template <class Bags>
void load_delta(Bags& server, const std::string& path, Checksums checksums, typename Bags::On on = {}) {
  check(try_load_delta(server, path, checksums, on));
}

/// The form of `load_delta` that also fills in the delta's tensors and strings. Of the options it takes only those and
/// `checksums`.
template <class Bags>
void load_delta(Bags& server, const std::string& path, const LoadOptions& options, typename Bags::On on = {}) {
  check(try_load_delta(server, path, options, on));
}

TBE_NAMESPACE_END
