// What each call must do, on plain maps of doubles. It shares no code with the library.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "../support/reference.hpp"
#include "key_rules.hpp"

namespace test::combinations {

/// One step, before it is taken.
struct Gradient {
  RowGradients rows;
  /// The keys that the step counts. There is no such list if a prefetch has counted them.
  std::optional<Names> uncounted;
  /// The keys that are trained even if this step admits them. For any other, no lookup has read that new row.
  Names fit_for_new_rows;

  void add(const Gradient& other);
};

/// The call that filled a PlanBuffer.
enum class Filled { by_plan, by_forward, by_prefetch };

struct Plan {
  Source source;
  Filled filled;
  Names shown;
  bool was_read = false;
  bool was_stepped = false;
};

/// The calls that may evict take the contents of the owner after that call, to learn what it chose.
class Rules {
 public:
  /// `first_rows` has the initial values of every id.
  Rules(Design design, Contents first_rows);

  const Design& design() const { return design_; }
  Names held() const;

  const std::optional<Plan>& plan(std::size_t buffer) const { return plans_.at(buffer); }
  void fill_plan(const Source& source, Filled filled);
  void prefetch(const Source& source, const Contents& after);
  void drop_plan(std::size_t buffer) { plans_.at(buffer).reset(); }
  void mark_stepped(const Source& source);

  std::size_t output_size(const Input& input) const { return lookups_.output_size(input); }
  Doubles forward(const Source& source);
  Doubles weight_gradient(const Source& source, const Floats& incoming);
  Gradient gradient_of(const Source& source, const Floats& incoming);
  Gradient own_gradient(const RowValues& entries) const;
  /// Clips to a norm of 1, and returns the factor.
  double clip(Gradient& gradient, double other_squares) const;
  void apply(const Gradient& gradient, const Contents& after);
  void skip() { ++skipped_steps_; }

  bool decays(int table) const { return design_.table(table).training.optimizer == "global_decay_adagrad"; }
  /// Only decay makes `gather_rows` round.
  double gather_tolerance() const;
  bool would_train(const Name& name) const { return holds(name) && !is_frozen(name.first); }
  Doubles gather_rows(const std::vector<Name>& names) const;
  bool has_room_for(const std::vector<Name>& written) const;
  void update_rows(const RowValues& written, bool reset_state, const Contents& after);
  void erase(const std::vector<Name>& keys);
  void grow(int table, std::int64_t rows);
  void change(const Control& control);

  /// A row that no step has trained since the last check must not differ at all. The rules then take the owner's
  /// values, so that rounding does not build up.
  void check(const Contents& contents);

 private:
  struct Row {
    Doubles weights;
    Doubles state;
    bool was_trained = false;
  };

  bool holds(const Name& name) const { return rows_.count(name) != 0; }
  const Spec& training_of(const Name& name) const { return design_.table(name.first).training; }
  ReferenceTable& record_of(int table) { return lookups_.tables.at(static_cast<std::size_t>(table)); }
  bool is_frozen(int table) const { return lookups_.tables.at(static_cast<std::size_t>(table)).frozen; }

  Doubles shown_row(const Name& name) const;
  Names pinned() const;
  Names named_in(const Input& input) const;
  Names held_among(const Names& names) const;
  Names shown_by(const Source& source) const;
  Input by_place(const Source& source, bool with_zero_rows);
  void load_lookups();

  Names admit(const Names& named, const Contents& after, bool is_step);
  Row first_row(const Name& name) const;
  void remove(const Name& name);
  std::array<double*, 4> slots_of(const Name& name);
  double counter_of(const Name& name);
  void find_max_counter();

  Design design_;
  Contents first_rows_;
  /// Pools the rows, each at the place of its id in `TableDesign::ids`. It also holds the step record.
  Reference lookups_;
  std::map<Name, Row> rows_;
  std::map<int, KeyRules> keys_;
  std::array<std::optional<Plan>, plan_buffers> plans_;
  std::int64_t skipped_steps_ = 0;
  double largest_counter_gone_ = 0;
};

}  // namespace test::combinations
