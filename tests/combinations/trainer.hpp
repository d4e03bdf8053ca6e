// The owner of a Design on the device under test, behind host values. Only owners.cpp compiles any kernel.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <tbe/core/status.hpp>

#include "design.hpp"

namespace test::combinations {

inline constexpr std::size_t plan_buffers = 3;
/// The even ones are padded, and the odd ones compact.
inline constexpr std::size_t gradient_buffers = 4;

/// A batch, and the PlanBuffer that a call takes in its place or fills from it.
struct Source {
  Input input;
  std::optional<std::size_t> plan{};
};

/// Rows by name, with their values end to end.
struct RowValues {
  std::vector<Name> names;
  Floats values;
};

struct StoredRow {
  Floats weights;
  Floats state;  // The optimizer's slots, end to end.

  bool operator==(const StoredRow& other) const { return weights == other.weights && state == other.state; }
};

struct TableContents {
  std::map<std::int64_t, StoredRow> rows;  // By id.
  tbe::KeyCounts counts;
};

struct Contents {
  std::vector<TableContents> tables;
  tbe::StepRecord record;
};

/// Tables of fp32 for serving, with room for every id. Its calls throw a tbe::Error if they fail.
class Server {
 public:
  virtual ~Server() = default;

  virtual void save(const std::string& path) = 0;
  virtual void load(const std::string& path) = 0;
  /// On CUDA, which serves no file in place, it loads.
  virtual void open(const std::string& path) = 0;
  virtual void apply_delta(const std::string& path, std::int64_t slice) = 0;
  virtual std::uint64_t version() = 0;
  virtual Floats gather_rows(const std::vector<Name>& rows) = 0;
  virtual Ints keys(int table) = 0;
};

/// Each call but `start_prefetch` waits for the device, and so reports its faults too. Outputs come with their size.
class Trainer {
 public:
  virtual ~Trainer() = default;

  virtual tbe::Status forward(const Source& source, Floats& output) = 0;
  virtual tbe::Status forward_and_plan(const Source& source, Floats& output) = 0;
  virtual tbe::Status plan(const Source& source) = 0;
  virtual tbe::Status prefetch(const Source& source) = 0;
  /// On a second thread, and on CUDA a second stream. Unless it `waits`, that thread leaves its work queued.
  virtual void start_prefetch(const Source& source, bool waits) = 0;
  virtual tbe::Status finish_prefetch() = 0;
  virtual void clear_plan(std::size_t plan) = 0;
  virtual void destroy_plan(std::size_t plan) = 0;

  virtual tbe::Status weight_gradient(const Source& source, const Floats& gradient, Floats& output) = 0;
  virtual tbe::Status backward(const Source& source, const Floats& gradient) = 0;
  virtual tbe::Status skip_if_not_finite(const Floats& gradient) = 0;
  virtual tbe::Status sparse_backward(const Source& source, const Floats& gradient, std::size_t result) = 0;
  virtual tbe::Status merge(const std::vector<std::size_t>& gradients, std::size_t result) = 0;
  /// Clips to a norm of 1.
  virtual tbe::Status clip(std::size_t gradient, float other_squares, Floats& factor) = 0;
  virtual tbe::Status apply(const std::vector<std::size_t>& gradients) = 0;
  /// From the caller's own arrays.
  virtual tbe::Status apply_own(const RowValues& gradient) = 0;

  virtual tbe::Status gather_rows(const std::vector<Name>& rows, Floats& output) = 0;
  virtual tbe::Status update_rows(const RowValues& rows, bool reset_state) = 0;
  virtual tbe::Status erase(const std::vector<Name>& keys) = 0;
  virtual tbe::Status grow(int table, std::int64_t rows) = 0;
  virtual tbe::Status warm(const std::vector<Name>& rows) = 0;
  virtual tbe::Status reserve(int samples) = 0;
  virtual tbe::Status change(const Control& control) = 0;

  /// The rest throw a tbe::Error if they fail.
  virtual std::unique_ptr<Server> make_server(const Design& design) = 0;
  virtual void publish(Server& server) = 0;
  /// Returns the new version.
  virtual std::uint64_t save_delta(const std::string& path) = 0;
  virtual void save(const std::string& path) = 0;
  /// With a tensor, and returns what waits for it. Only `in_background` leaves it any work.
  virtual std::function<void()> save_with_tensor(const std::string& path, bool in_background) = 0;
  virtual void load(const std::string& path) = 0;
  /// This flushes any cache.
  virtual Contents contents() = 0;
};

std::unique_ptr<Trainer> make_trainer(const Design& design);

/// How much a test may do on the device, which for CUDA may be an interpreter.
struct Effort {
  std::uint64_t histories;
  int rounds;
};
Effort effort_of_device();

}  // namespace test::combinations
