// The rows that a batch touches: the least memory traffic that any implementation has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "trainer.hpp"

namespace bench {

struct Prefetch {
  std::size_t rows_ahead;
  bool in_bursts;  // Also requests the first lines of 32 rows at a time, which overlaps their TLB misses.
};

class Traffic {
 public:
  explicit Traffic(Trainer& trainer);

  /// Every row looked up, and the output. The mean over the batches.
  double forward_bytes() const { return forward_bytes_; }
  /// The gradient, and every distinct row read and written.
  double backward_bytes() const { return backward_bytes_; }
  double lookups() const { return lookups_; }

  /// Bare loops over host tables, which prefetch rows and touch each cache line once.
  /// `gather` reads the rows in the batch's order; `rewrite` reads and writes each distinct one, in rising order.
  void gather(int batch, const Prefetch& prefetch) const;
  void rewrite(int batch, const Prefetch& prefetch) const;

 private:
  struct TableRows {
    TableBytes table;
    std::vector<std::int64_t> looked_up;
    std::vector<std::int64_t> distinct;
  };

  std::vector<std::vector<TableRows>> batches_;
  double forward_bytes_ = 0;
  double backward_bytes_ = 0;
  double lookups_ = 0;
};

}  // namespace bench
