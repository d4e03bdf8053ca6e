// The saves of one trainer that a thread finishes while it goes on training.
#pragma once

#include <future>

#include "old_rows.hpp"
#include "saving.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

template <class Device>
class BackgroundSaver final : public RowKeeper {
 public:
  BackgroundSaver(const BoundTables& tables, Home home) : tables_(tables), home_(home) {}
  BackgroundSaver(const BackgroundSaver&) = delete;
  BackgroundSaver& operator=(const BackgroundSaver&) = delete;
  ~BackgroundSaver() override {
    fail(invalid("its owner was destroyed before its rows were written"));
    if (outcome_.valid()) outcome_.wait();
  }

  /// The last save is over, and the tables are paused. It writes or copies all but their rows now.
  FileStatus begin(std::shared_ptr<Checkpoint> checkpoint, const SaveOptions& options, std::int64_t most_bytes,
                   const Device& device) {
    const OwnerView& owner = checkpoint->owner;
    // Small tables come first, since a step changes the greatest share of them.
    std::vector<int> order(owner.tables.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
      return Span(owner.tables)[a].stored_rows < Span(owner.tables)[b].stored_rows;
    });
    TBE_DETAIL_TRY(rows_.open(owner, order, most_bytes, device));
    const std::int64_t room = rows_.room();
    NamedTensors tensors = options.tensors;
    TBE_DETAIL_TRY(copy_what_fits(*checkpoint, tensors, device));

    auto write = [this, checkpoint, order, tensors, lent = room - rows_.room()]() mutable {
      const std::shared_ptr<Checkpoint> file = std::move(checkpoint);
      FileStatus status;
      const Status ran = on_own_queue([&](const Device& own) {
        static_cast<void>(status = without_throwing([&] { return write_tables(*file, order, tensors, lent, own); }));
        return Status();
      });
      end_reading();
      return !status.ok() ? status : !ran.ok() ? ran : without_throwing([&] { return file->complete(); });
    };
    const std::scoped_lock lock(keeping_, turn_);
    failure_ = {};
    names_history_ = checkpoint->starts_history() && owner.manifest.tracks_changes;
    checkpoint = nullptr;  // So that a partial file is gone by the time that its failure is known.
    outcome_ = std::async(std::launch::async, std::move(write));
    is_reading_ = true;
    return {};
  }

  void end_reading() {
    rows_.stop();
    const std::lock_guard<std::mutex> lock(keeping_);
    is_reading_ = false;
    rows_.free_memory();
  }

  std::shared_future<FileStatus> outcome() {
    const std::lock_guard<std::mutex> lock(turn_);
    return outcome_;
  }

  bool is_reading() const override { return is_reading_; }

  void wait(bool only_for_name) override {
    if (only_for_name && !names_history_) return;
    if (const std::shared_future<FileStatus> last = outcome(); last.valid()) last.wait();
  }

  void keep(const KeyCall& admission) override {
    const Admitted* all = admission.scratch.admitted;
    keep({&all->table, sizeof *all / 4, &all->row, sizeof *all / 4, admission.source.size(),
          &admission.scratch.totals->admitted});
  }

  void keep(Span<const RowEntry> entries) override {
    keep({&entries[0].table, 2, &entries[0].row, 2, size_of(entries)});
  }

  void keep(const PlanHeader& header, Span<std::byte> plan, const KeptSum* kept) override {
    keep_planned(header, plan);
    for (const KeptPart& part : plan.empty() && kept != nullptr ? kept->parts : Span<const KeptPart>())
      keep_planned(part.header, part.plan);
  }

 private:
  void keep_planned(const PlanHeader& header, Span<std::byte> plan) {
    if (plan.empty() || header.capacity.indices == 0) return;
    Arena arena(plan);
    if constexpr (Device::on_host) {
      const cpu::PlanArrays arrays(arena, tables_.layout, header.capacity);
      for (std::int32_t table = 0; table < tables_.layout.table_count(); ++table) {
        const auto* runs = reinterpret_cast<const std::uint32_t*>(arrays.runs + arrays.tables[table].first_entry);
        keep({&table, 0, runs + 1, 2, arrays.tables[table].runs});
      }
    } else {
      const gpu::PlanArrays arrays(arena, tables_.layout, header.capacity);
      keep({arrays.tables, 1, arrays.rows, 1, header.capacity.indices, nullptr, arrays.lengths});
    }
  }

  /// Runs `job(device)` beside whatever the trainer has queued, and returns when it is done.
  template <class Job>
  Status on_own_queue(const Job& job) const {
    if constexpr (Device::on_host) {
      return job(Device(1));
    } else {
      const AtHome at_home(home_);
      return Device::Queues::run_now(job);
    }
  }

  void keep(const RowNames& names) {
    const std::lock_guard<std::mutex> lock(keeping_);
    if (!is_reading_ || names.count == 0) return;
    if (const Status status = on_own_queue([&](const Device& own) { return rows_.keep(names, own); }); !status.ok())
      fail(status);
  }

  void fail(const Status& cause) {
    const std::lock_guard<std::mutex> lock(turn_);
    failure_ = cause;
  }

  /// Steps change the keys and the caller's tensors without a word, so what has no room in memory is written at once.
  FileStatus copy_what_fits(Checkpoint& checkpoint, NamedTensors& tensors, const Device& device) {
    std::int64_t records = 0;
    for (const LiveTable& table : checkpoint.owner.tables) records += table.reader.rows() + table.reader.pending();
    const auto fitting = min<std::int64_t>(records, rows_.room() / 8 * 7 / std::int64_t{sizeof(KeyRecord)});
    auto* next = reinterpret_cast<KeyRecord*>(rows_.lend(fitting * std::int64_t{sizeof(KeyRecord)}));
    const auto populated = std::async(std::launch::async, [this] { rows_.populate(0); });
    for (LiveTable& table : checkpoint.owner.tables) {
      const std::int64_t places = table.reader.places();
      const std::int64_t now = fitting == records ? 0 : places - places * (fitting * 1024 / records) / 1024;
      TBE_DETAIL_TRY(checkpoint.write_marks(table));
      TBE_DETAIL_TRY(checkpoint.write_keys(table, now));
      TBE_DETAIL_TRY(table.reader.move_rest(now, next, device));
    }
    populated.wait();
    for (auto tensor = tensors.begin(); tensor != tensors.end();) {
      auto& contents = Access::contents(tensor->second);
      if (contents.bytes > rows_.room()) {
        TBE_DETAIL_TRY(checkpoint.write_tensors(checkpoint.owner, {*tensor}));
        tensor = tensors.erase(tensor);
        continue;
      }
      std::byte* copy = rows_.lend(contents.bytes);
      TBE_DETAIL_TRY(
          checkpoint.owner.copy(copy, std::exchange(contents.data, copy), static_cast<std::size_t>(contents.bytes)));
      ++tensor;
    }
    return {};
  }

  FileStatus write_tables(Checkpoint& checkpoint, Span<const int> order, const NamedTensors& tensors, std::int64_t lent,
                          const Device& device) {
    OwnerView& owner = checkpoint.owner;
    owner.copy = copy_on(device);
    for (const LiveTable& table : owner.tables) TBE_DETAIL_TRY(checkpoint.write_keys(table, table.reader.places()));
    TBE_DETAIL_TRY(checkpoint.write_tensors(owner, tensors));
    rows_.take_back(lent);
    std::array<std::vector<std::byte>, 1 + limits::state_slots> parts;
    for (const int number : order) {
      const LiveTable& table = Span(owner.tables)[number];
      const std::vector<SavedSlot>& slots = table.optimizer.slots;
      for (Range rows; rows.end < table.stored_rows;) {
        rows = {rows.end, min(rows.end + rows_.segment_rows(number), table.stored_rows)};
        rows_.populate(16 << 20);
        TBE_DETAIL_TRY(rows_.read(number, rows, {parts.data(), 1 + slots.size()}, device));
        if (const std::lock_guard<std::mutex> lock(turn_); !failure_.ok())
          return cannot_save(failure_.code(), checkpoint.path(), failure_.message());
        const ByteRows& form = table.weight_rows;
        TBE_DETAIL_TRY(checkpoint.append_rows(table.weights(), {parts[0].data(), rows.size(), form.cols, form.stride}));
        for (std::size_t slot = 0; slot < slots.size(); ++slot)
          TBE_DETAIL_TRY(checkpoint.append_list(table.state(slots[slot]), parts[1 + slot]));
      }
    }
    return {};
  }

  const BoundTables& tables_;
  Home home_;
  OldRows<Device> rows_;
  std::mutex keeping_;  // A prefetch may admit keys beside a step.
  std::atomic<bool> is_reading_{false};
  std::atomic<bool> names_history_{false};
  std::mutex turn_;  // Guards the rest.
  Status failure_;
  std::shared_future<FileStatus> outcome_;
};

/// Leaves `outcome` empty if the whole save has been made here. The tables are paused.
template <class Bags>
FileStatus start_save(const Bags& trainer, std::shared_ptr<Checkpoint> checkpoint, const SaveOptions& options,
                      const typename Bags::device_type& device, std::shared_future<FileStatus>& outcome) {
  using Device = typename Bags::device_type;
  auto& model = Access::model(trainer);
  if constexpr (is_library_device<Device>) {
    if (!model.lender().is_in_graphs()) {
      BoundTables& tables = model.tables();
      if (tables.keeper == nullptr)
        __atomic_store_n(&tables.keeper, new BackgroundSaver<Device>(tables, model.source().home()), __ATOMIC_RELEASE);
      auto& saver = static_cast<BackgroundSaver<Device>&>(*tables.keeper);
      std::int64_t bytes = 0;
      for (const Tensor& tensor : checkpoint->manifest.tensors()) bytes += tensor.bytes_needed();
      bytes = max(bytes, saturate<std::int64_t>(trainer.table_bytes() + trainer.host_bytes()));
      const std::int64_t most = options.extra_bytes ? saturate<std::int64_t>(*options.extra_bytes) : bytes / 8;
      const FileStatus begun = without_throwing(
          [&] { return saver.begin(std::move(checkpoint), options, min(most, 2 * bytes + (1 << 20)), device); });
      if (begun.ok()) outcome = saver.outcome();
      if (!begun.ok()) saver.end_reading();
      return begun;
    }
  }
  return checkpoint->write_all(options.tensors);
}

TBE_DETAIL_IO_NAMESPACE_END
