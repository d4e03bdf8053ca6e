// The rows of a trainer as they were at one moment, for a thread that reads them in order while steps change them.
//
// A step first copies those of its rows that are still unread into pages on the host. The rows are read a *segment* at
// a time, and each segment has a chain of pages, which is free again once it has been read.
#pragma once

#include <condition_variable>

#include "../../detail/model/kept.hpp"
#include "mapping.hpp"
#include "owner_view.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// The weights and the state of one table.
struct RowArrays {
  ByteRows arrays[1 + limits::state_slots];
  std::int64_t bytes = 0;      // Of one row in them all.
  std::int64_t first_row = 0;  // Among those of all tables, in the order of reading.
  std::int64_t first_segment = 0;
  std::int64_t segment_rows = 1;
};

/// Entries in device memory that each name a row, or nothing. The strides count words.
struct RowNames {
  const std::int32_t* tables;
  int table_stride;
  const std::uint32_t* rows;
  int row_stride;
  std::int64_t count;
  const std::uint32_t* used = nullptr;    // Optional: only so many count.
  const std::int32_t* lengths = nullptr;  // Optional: only those with a length count.
};

struct ClaimedRow {
  std::int32_t table;
  std::uint32_t row;
  std::int64_t start;  // Of its bytes, once it has been gathered.
};

/// Lists the named rows that are neither read nor kept.
struct ClaimRows {
  Span<const RowArrays> tables;
  std::uint32_t* bits;  // For each row: whether it has been claimed.
  std::uint32_t* count;
  ClaimedRow* claimed;
  RowNames names{};
  std::int64_t first_entry = 0;
  std::int64_t rows_read = 0;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    entry += first_entry;
    if ((names.used != nullptr && entry >= *names.used) || (names.lengths != nullptr && names.lengths[entry] == 0))
      return;
    const std::int32_t table = names.tables[entry * names.table_stride];
    const std::uint32_t row = names.rows[entry * names.row_stride];
    if (static_cast<std::size_t>(table) >= tables.size() || row >= tables[table].arrays[0].rows) return;
    const std::int64_t place = tables[table].first_row + row;
    const std::uint32_t bit = 1U << place % 32;
    if (place >= rows_read && (bits[place / 32] & bit) == 0 && (set_bits(bits[place / 32], bit) & bit) == 0)
      claimed[SoloTeam::claim(count, 1)] = {table, row, 0};
  }
};

template <int lanes>
struct GatherClaimed {
  const RowArrays* tables;
  Span<const ClaimedRow> claimed;
  std::byte* to;

  TBE_HOST_DEVICE void operator()(std::int64_t thread) const {
    const ClaimedRow own = claimed[thread / lanes];
    std::byte* next = to + own.start;
    for (int array = 0; array <= limits::state_slots && tables[own.table].arrays[array].cols != 0; ++array) {
      const ByteRows& rows = tables[own.table].arrays[array];
#ifdef __CUDA_ARCH__
      for (std::int64_t i = thread % lanes; i < rows.cols / 2; i += lanes)
        reinterpret_cast<std::uint16_t*>(next)[i] = reinterpret_cast<const std::uint16_t*>(rows.row(own.row))[i];
#else
      const ClaimedRow ahead = claimed[min<std::size_t>(static_cast<std::size_t>(thread) + 16, claimed.size() - 1)];
      const ByteRows& later = tables[ahead.table].arrays[array];
      for (std::int64_t byte = 0; byte < min<std::int64_t>(later.cols, 512); byte += cpu::cache_line)
        __builtin_prefetch(later.row(ahead.row) + byte);
      std::memcpy(next, rows.row(own.row), static_cast<std::size_t>(rows.cols));
#endif
      next += rows.cols;
    }
  }
};

/// `keep` and `read` may run side by side, each on one thread.
template <class Device>
class OldRows {
 public:
  /// The tables are read in `order`. `most_bytes` bounds all the memory but that for staging.
  Status open(const OwnerView& owner, Span<const int> order, std::int64_t most_bytes, const Device& device) {
    tables_.assign(owner.tables.size(), {});
    std::int64_t rows = 0;
    std::int64_t segments = 0;
    page_bytes_ = 4096;
    for (const int number : order) {
      const LiveTable& table = Span(owner.tables)[number];
      RowArrays& own = Span<RowArrays>{tables_}[number];
      own.arrays[0] = table.weight_rows;
      std::copy(table.state_rows.begin(), table.state_rows.end(), own.arrays + 1);
      for (const ByteRows& array : own.arrays) own.bytes += array.cols;
      own.segment_rows = max<std::int64_t>((1 << 20) / (own.bytes + table.weight_rows.stride), 1);
      own.first_row = std::exchange(rows, rows + table.stored_rows);
      own.first_segment = std::exchange(segments, segments + divide_up(table.stored_rows, own.segment_rows));
      page_bytes_ = max(page_bytes_, round_up<std::int64_t>(own.bytes + 4, 64));
    }
    chains_.assign(static_cast<std::size_t>(segments), {});
    const std::int64_t piece = Device::on_host ? 1 << 12 : 1 << 17;
    resized(claimed_, piece);
    resized(gathered_, max(page_bytes_, 32 * piece));
    const auto words = divide_up<std::int64_t>(rows, 32);
    RowArrays* described = nullptr;
    TBE_DETAIL_TRY(lay_out(on_device_, {MemorySource(device), "a save in the background"}, [&](Arena& arena) {
      described = arena.take<RowArrays>(size_of(tables_));
      claim_ = {{described, tables_.size()},
                arena.take<std::uint32_t>(words),
                arena.take<std::uint32_t>(1),
                Device::on_host ? claimed_.data() : arena.take<ClaimedRow>(piece)};
      gathering_ = Device::on_host ? gathered_.data() : arena.take<std::byte>(size_of(gathered_));
    }));
    TBE_DETAIL_TRY(device.copy(described, tables_.data(), tables_.size() * sizeof(RowArrays)));
    TBE_DETAIL_TRY(clear_words(Span(claim_.bits, words), device));
    const auto pages = min<std::int64_t>((most_bytes - 4 * words) / (page_bytes_ + 4), INT32_MAX);
    links_.assign(static_cast<std::size_t>(max<std::int64_t>(pages, 0)), none);
    populated_ = rows_read_ = unused_ = 0;
    free_ = none;
    TBE_DETAIL_TRY(pages_.emplace().reserve(room()));
    TBE_DETAIL_TRY(pages_->extend(room()));
    return device.copy(nullptr, nullptr, 0);
  }

  /// The memory that no row has taken yet.
  std::int64_t room() const { return (size_of(links_) - unused_) * page_bytes_; }
  /// Gives out some of that, before any row is kept, until `take_back`.
  std::byte* lend(std::int64_t bytes) {
    return page(std::exchange(unused_, unused_ + static_cast<std::int32_t>(divide_up(bytes, page_bytes_))));
  }
  /// Takes the page faults of the memory in use, and of as much again up to `ahead`, off the trainer's thread.
  void populate(std::int64_t ahead) {
    std::unique_lock<std::mutex> lock(turn_);
    const std::int64_t end = unused_ * page_bytes_ + min(unused_ * page_bytes_, min(ahead, room()));
    lock.unlock();
    if (end > populated_) pages_->populate({std::exchange(populated_, end), end});
  }
  void take_back(std::int64_t bytes) {
    const std::lock_guard<std::mutex> lock(turn_);
    for (auto number = static_cast<std::int32_t>(bytes / page_bytes_); number-- > 0;) set_free(number);
    has_room_.notify_all();
  }

  Status keep(const RowNames& names, const Device& device) {
    claim_.names = names;
    for (std::int64_t first = 0; first < names.count; first += size_of(claimed_)) {
      claim_.first_entry = first;
      claim_.rows_read = rows_read_;
      std::uint32_t count = 0;
      TBE_DETAIL_TRY(clear_words(Span(claim_.count, 1), device));
      TBE_DETAIL_TRY(device.run(ForEachCall<ClaimRows>{min(size_of(claimed_), names.count - first), claim_}));
      TBE_DETAIL_TRY(device.copy(&count, claim_.count, sizeof count));
      if (!Device::on_host) TBE_DETAIL_TRY(device.copy(claimed_.data(), claim_.claimed, count * sizeof(ClaimedRow)));
      for (Range some; some.end < count; some.begin = some.end) TBE_DETAIL_TRY(keep_next(some, count, device));
    }
    return {};
  }

  std::int64_t segment_rows(int table) const { return Span(tables_)[table].segment_rows; }

  /// Fills each array's part of the next segment, with the stride that the array has.
  Status read(int number, Range rows, Span<std::vector<std::byte>> parts, const Device& device) {
    const RowArrays& table = Span(tables_)[number];
    const auto each_array = [&](const auto& visit) -> Status {
      for (std::size_t array = 0; array < parts.size(); ++array)
        TBE_DETAIL_TRY(visit(table.arrays[array], resized(parts[array], rows.size() * table.arrays[array].stride)));
      return {};
    };
    const auto fetch = [&](Range run) {
      return each_array([&](const ByteRows& from, std::byte* to) {
        return device.copy(to + (run.begin - rows.begin) * from.stride, from.row(run.begin), bytes_of_rows(from, run));
      });
    };
    is_kept_.assign(static_cast<std::size_t>(rows.size()), 0);
    const std::lock_guard<std::mutex> lock(turn_);
    // A GPU is quicker to give all rows, but the host must not read those that a step may be writing.
    if (!Device::on_host) TBE_DETAIL_TRY(fetch(rows));
    Chain& chain = Span<Chain>{chains_}[table.first_segment + rows.begin / table.segment_rows];
    for (; chain.page != none; chain.entries = entries_in_page(table)) {
      for (const std::byte* next = page(chain.page); chain.entries-- > 0;) {
        const std::int64_t row = load_unaligned<std::uint32_t>(std::exchange(next, next + 4)) - rows.begin;
        Span<char>{is_kept_}[row] = 1;
        TBE_DETAIL_TRY(each_array([&](const ByteRows& from, std::byte* to) {
          std::copy_n(std::exchange(next, next + from.cols), from.cols, to + row * from.stride);
          return Status();
        }));
      }
      set_free(std::exchange(chain.page, Span(links_)[chain.page]));
    }
    for (Range run{rows.begin, rows.begin}; Device::on_host && run.begin < rows.end; run.begin = ++run.end) {
      while (run.end < rows.end && Span(is_kept_)[run.end - rows.begin] == 0) ++run.end;
      if (run.size() != 0) TBE_DETAIL_TRY(fetch(run));
    }
    rows_read_ = table.first_row + rows.end;
    has_room_.notify_all();
    return {};
  }

  /// No more rows will be read, so none is kept or waited for.
  void stop() {
    const std::lock_guard<std::mutex> lock(turn_);
    rows_read_ = INT64_MAX;
    has_room_.notify_all();
  }

  /// A GPU's part stays for the next save, since freeing it would wait for the device.
  void free_memory() {
    pages_.reset();
    if (Device::on_host) on_device_ = {};
  }

 private:
  static constexpr std::int32_t none = -1;

  /// An entry of a page is the number of a row, and then its bytes. Only the first page may have room for more.
  struct Chain {
    std::int32_t page = none;
    std::int64_t entries = 0;
  };

  std::int64_t entries_in_page(const RowArrays& table) const { return page_bytes_ / (table.bytes + 4); }
  std::byte* page(std::int32_t number) const { return pages_->data() + number * page_bytes_; }
  void set_free(std::int32_t number) { Span<std::int32_t>{links_}[number] = std::exchange(free_, number); }

  /// Keeps as many of the claimed rows as can be gathered at once, and moves `some.end` past them.
  Status keep_next(Range& some, std::int64_t count, const Device& device) {
    std::int64_t bytes = 0;
    for (; some.end < count; ++some.end) {
      ClaimedRow& own = Span<ClaimedRow>{claimed_}[some.end];
      if (bytes + Span(tables_)[own.table].bytes > size_of(gathered_)) break;
      own.start = std::exchange(bytes, bytes + Span(tables_)[own.table].bytes);
    }
    constexpr int lanes = Device::on_host ? 1 : 32;
    const Span<const ClaimedRow> rows(claimed_.data() + some.begin, some.size());
    const Span listed(claim_.claimed + some.begin, some.size());
    if (!Device::on_host) TBE_DETAIL_TRY(device.copy(listed.data(), rows.data(), rows.size() * sizeof(ClaimedRow)));
    TBE_DETAIL_TRY(
        device.run(ForEachCall<GatherClaimed<lanes>>{some.size() * lanes, {claim_.tables.data(), listed, gathering_}}));
    if (!Device::on_host) TBE_DETAIL_TRY(device.copy(gathered_.data(), gathering_, static_cast<std::size_t>(bytes)));
    std::unique_lock<std::mutex> lock(turn_);
    for (const ClaimedRow& own : rows) store(own, lock);
    return {};
  }

  void store(const ClaimedRow& own, std::unique_lock<std::mutex>& lock) {
    const RowArrays& table = Span(tables_)[own.table];
    Chain& chain = Span<Chain>{chains_}[table.first_segment + own.row / table.segment_rows];
    const auto is_read = [&] { return table.first_row + own.row < rows_read_; };
    if (chain.page == none || (chain.entries + 1) * (table.bytes + 4) > page_bytes_) {
      has_room_.wait(lock, [&] { return is_read() || free_ != none || room() != 0; });
      if (is_read()) return;
      const std::int32_t added = free_ != none ? std::exchange(free_, Span(links_)[free_]) : unused_++;
      Span<std::int32_t>{links_}[added] = std::exchange(chain, {added, 0}).page;
    }
    std::byte* entry = page(chain.page) + chain.entries++ * (table.bytes + 4);
    store_unaligned(entry, own.row);
    std::copy_n(gathered_.data() + own.start, table.bytes, entry + 4);
  }

  std::vector<RowArrays> tables_;
  std::int64_t page_bytes_ = 0;
  Buffer on_device_;
  ClaimRows claim_{};
  std::byte* gathering_ = nullptr;
  std::vector<ClaimedRow> claimed_;  // These two are the host's copies of a GPU's.
  std::vector<std::byte> gathered_;
  std::vector<char> is_kept_;
  std::int64_t populated_ = 0;

  std::mutex turn_;  // Guards the rest.
  std::condition_variable has_room_;
  std::atomic<std::int64_t> rows_read_{0};
  std::optional<Region> pages_;  // Not on huge pages, for each of which a step could wait milliseconds.
  std::vector<Chain> chains_;
  std::vector<std::int32_t> links_;  // From each page to the next of its chain, or of the free ones.
  std::int32_t free_ = none;
  std::int32_t unused_ = 0;  // The first page that has never been used.
};

TBE_DETAIL_IO_NAMESPACE_END
