// All that a load is to write, as a list that is checked in full before any of it is done.
#pragma once

#include <deque>

#include "row_copies.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// The global decay that the rows of a saved table still owe.
struct SavedDecay {
  std::string marks;  // The name of their tensor. It is empty if the table owes nothing.
  OwedDecay owed{};
  std::int64_t wrapped_at = 0;  // The file's step, if its marks wrap.

  static SavedDecay of(const Shard& shard) {
    const SavedTable& table = *shard.table;
    const StepRecord& record = shard.file->manifest.record;
    if (!table.step.decay.rule.exists()) return {};
    return {table.state(Span(table.optimizer.slots)[table.step.decay.rule.slot]).name, owed_decay(table.step, record),
            table.marks_wrap ? record.step : 0};
  }

  float on_clock(float mark) const {
    if (wrapped_at == 0 || mark == 0) return mark;
    return static_cast<float>(static_cast<double>(wrapped_at + 1) - double{steps_since(mark, wrapped_at + 1)});
  }
};

/// From the format of a file's rows to that of a table's, as `write_rows` would do it.
struct Conversion {
  RowEncoding from;
  RowEncoding to;
  bool trains = false;  // Such a table refuses only a finite value that it would turn into an infinity.
  SavedDecay decay{};

  bool widens() const { return from.dim != to.dim; }
  bool keeps_bits() const { return trains && from.format == to.format && decay.marks.empty() && !widens(); }
  bool can_refuse() const { return !trains || (to.format != RowFormat::fp32 && from.format != to.format); }

  /// Returns whether the table takes a share of the row. `values` is room for its floats, and has those of any
  /// columns that are new. `row` may be null.
  bool apply(const std::byte* saved, float share, float* values, std::byte* row) const {
    decode_row(from, saved, values);
    for (int column = 0; share != 1 && column < from.dim; ++column) values[column] *= share;
    return store_floats(to, !trains, values, row);
  }
};

/// Rows of one tensor, on their way to an array in device memory.
struct RowTransfer {
  const TensorReader* file;
  std::string tensor;
  Span<const RowCopy> copies;  // They must last until `run` returns.
  ByteRows to;
  std::optional<Conversion> conversion{};  // Without one, the bits are copied.
  /// Optional: writes the values that a widened row starts from. Otherwise those are the ones that it has.
  std::function<void(std::int64_t row, Span<float> values)> start{};

  std::int64_t saved_row_bytes() const { return conversion ? conversion->from.row_bytes() : to.cols; }
  bool widens() const { return conversion && conversion->widens(); }
  bool decays() const { return conversion && !conversion->decay.marks.empty(); }
};

/// Once `run` has begun to write, it allocates nothing, so only a disk or a device that fails can stop it.
class Transfers {
 public:
  explicit Transfers(Copy copy) : copy_(std::move(copy)) {}

  void add_rows(RowTransfer rows) {
    if (rows.conversion && rows.conversion->keeps_bits()) rows.conversion.reset();
    rows_.push_back(std::move(rows));
  }

  void add_tensor(const TensorReader& file, const Tensor& tensor, void* to) {
    const RowCopy& all = whole_tensors_.emplace_back(RowCopy{nullptr, 0, 0, tensor.bytes.size()});
    add_rows({&file, tensor.name, {&all, 1}, byte_rows(to, all.count, 1)});
  }

  /// Values that the host has worked out. They are written after all the rows.
  template <class T>
  void add_host(void* to, std::vector<T> values) {
    add_step([this, to, values = std::move(values)] { return copy_(to, values.data(), values.size() * sizeof(T)); });
  }

  /// Replaces each of some floats on the device by `change(value)`. `rows` must last until `run` returns.
  template <class Change>
  void add_rewrite(Span<const RowCopy> rows, const ByteRows& floats, Change change) {
    make_room(values_, 1 << 14);
    add_step([this, rows, floats, change]() -> Status {
      for (const RowCopy& copy : rows) {
        auto* next = reinterpret_cast<float*>(floats.row(copy.to));
        for (std::int64_t left = copy.count * floats.cols / 4; left > 0;) {
          const Span part(values_.data(), min(left, size_of(values_)));
          TBE_DETAIL_TRY(copy_(part.data(), next, 4 * part.size()));
          std::transform(part.begin(), part.end(), part.begin(), change);
          TBE_DETAIL_TRY(copy_(next, part.data(), 4 * part.size()));
          next += part.size();
          left -= size_of(part);
        }
      }
      return {};
    });
  }

  /// Any other change, which must allocate nothing. Steps are taken in order, after all the rows.
  void add_step(std::function<Status()> step) { steps_.push_back(std::move(step)); }

  /// It calls `before_writing`, if that is given, once every check has passed.
  TBE_DETAIL_COLD FileStatus run(const std::function<Status()>& before_writing = {}) {
    for (const RowTransfer& rows : rows_) TBE_DETAIL_TRY(in_parts(rows, &Transfers::check));
    if (before_writing) TBE_DETAIL_TRY(before_writing());
    for (const RowTransfer& rows : rows_) TBE_DETAIL_TRY(in_parts(rows, &Transfers::write));
    for (const auto& step : steps_) TBE_DETAIL_TRY(step());
    return {};
  }

 private:
  /// Copies that lie near each other in the file and end to end on the device, so they take one read and one write.
  struct Part {
    Span<const RowCopy> copies;
    Range saved;  // The rows of the file that span them.
    std::int64_t rows;
  };

  FileStatus in_parts(const RowTransfer& transfer, FileStatus (Transfers::*take)(const RowTransfer&, const Part&)) {
    const auto most = max<std::int64_t>(staging_bytes / 2 / max(transfer.saved_row_bytes(), transfer.to.stride), 1);
    for (const RowCopy* next = transfer.copies.begin(); next != transfer.copies.end();) {
      const RowCopy& first = *next++;
      Part part{{&first, 1}, {first.from, first.from + first.count}, first.count};
      for (; next != transfer.copies.end() && next->to == first.to + part.rows; ++next) {
        const Range saved{min(part.saved.begin, next->from), max(part.saved.end, next->from + next->count)};
        const std::int64_t rows = part.rows + next->count;
        if (max(saved.size(), rows) > most || saved.size() > 16 * rows) break;
        part = {{&first, next + 1 - &first}, saved, rows};
      }
      if (part.copies.size() > 1) TBE_DETAIL_TRY((this->*take)(transfer, part));
      for (std::int64_t done = 0; part.copies.size() == 1 && done < first.count; done += most) {
        const RowCopy piece{first.shard, first.from + done, first.to + done, min(most, first.count - done)};
        TBE_DETAIL_TRY((this->*take)(transfer, {{&piece, 1}, {piece.from, piece.from + piece.count}, piece.count}));
      }
    }
    return {};
  }

  static Range bytes_of(const RowTransfer& transfer, const Part& part) {
    return {part.saved.begin * transfer.saved_row_bytes(), part.saved.end * transfer.saved_row_bytes()};
  }

  static Range marks_of(const Part& part) { return {4 * part.saved.begin, 4 * part.saved.end}; }

  static bool needs_staging(const RowTransfer& transfer, const Part& part) {
    return transfer.conversion || part.copies.size() > 1 || transfer.to.stride != transfer.to.cols;
  }

  template <class T>
  static void make_room(std::vector<T>& buffer, std::int64_t size) {
    if (size_of(buffer) < size) resized(buffer, size);
  }

  FileStatus check(const RowTransfer& transfer, const Part& part) {
    make_room(saved_, bytes_of(transfer, part).size());
    if (needs_staging(transfer, part)) make_room(staged_, part.rows * transfer.to.stride);
    if (transfer.conversion) make_room(values_, transfer.conversion->to.dim);
    if (transfer.decays()) make_room(marks_, part.saved.size());
    if (transfer.decays()) TBE_DETAIL_TRY(transfer.file->verify(transfer.conversion->decay.marks, marks_of(part)));
    if (!transfer.conversion || !transfer.conversion->can_refuse())
      return transfer.file->verify(transfer.tensor, bytes_of(transfer, part));
    TBE_DETAIL_TRY(transfer.file->read(transfer.tensor, bytes_of(transfer, part), saved_.data()));
    return stage(transfer, part, nullptr);
  }

  FileStatus write(const RowTransfer& transfer, const Part& part) {
    TBE_DETAIL_TRY(transfer.file->read(transfer.tensor, bytes_of(transfer, part), saved_.data()));
    const bool staged = needs_staging(transfer, part);
    std::byte* target = transfer.to.row(part.copies[0].to);
    const std::size_t bytes = bytes_of_rows(transfer.to, {0, part.rows});
    // What lies between the rows of borrowed memory is the caller's.
    if (transfer.to.stride != transfer.to.cols || transfer.widens())
      TBE_DETAIL_TRY(copy_(staged_.data(), target, bytes));
    if (staged) TBE_DETAIL_TRY(stage(transfer, part, staged_.data()));
    return copy_(target, (staged ? staged_ : saved_).data(), bytes);
  }

  /// `held` is the row as the table has it, or null for a check.
  void start_row(const RowTransfer& transfer, std::int64_t row, const std::byte* held) {
    const Span values(values_.data(), transfer.conversion->to.dim);
    std::fill(values.begin(), values.end(), 0.0F);
    if (held == nullptr) return;
    transfer.start ? transfer.start(row, values) : decode_row(transfer.conversion->to, held, values.data());
  }

  /// Lays out the rows that were read as the device has them. Without `to`, it only tries their conversion.
  FileStatus stage(const RowTransfer& transfer, const Part& part, std::byte* to) {
    const std::int64_t row_bytes = transfer.saved_row_bytes();
    const SavedDecay* decay = transfer.decays() ? &transfer.conversion->decay : nullptr;
    if (decay != nullptr) TBE_DETAIL_TRY(transfer.file->read(decay->marks, marks_of(part), marks_.data()));
    for (const RowCopy& copy : part.copies) {
      for (std::int64_t row = copy.from; row < copy.from + copy.count; ++row) {
        const std::byte* saved = saved_.data() + (row - part.saved.begin) * row_bytes;
        const float share =
            decay == nullptr ? 1 : decay->owed.share(decay->on_clock(Span(marks_)[row - part.saved.begin]));
        if (transfer.widens()) start_row(transfer, copy.to + row - copy.from, to);
        if (transfer.conversion && !transfer.conversion->apply(saved, share, values_.data(), to))
          return bad_file(transfer.file->path(), "row ", row, " of ", quote(transfer.tensor),
                          " has a value that is not finite, or that ", name_of(transfer.conversion->to.format),
                          " cannot hold");
        if (to == nullptr) continue;
        if (!transfer.conversion) std::copy_n(saved, row_bytes, to);
        to += transfer.to.stride;
      }
    }
    return {};
  }

  Copy copy_;
  std::vector<RowTransfer> rows_;
  std::deque<RowCopy> whole_tensors_;
  std::vector<std::function<Status()>> steps_;
  std::vector<std::byte> saved_;
  std::vector<std::byte> staged_;
  std::vector<float> values_;
  std::vector<float> marks_;
};

TBE_DETAIL_IO_NAMESPACE_END
