// Two owners of one model, and the rules, which go through the same calls.
#pragma once

#include <functional>

#include "rules.hpp"

namespace test::combinations {

/// The *trainer* has caches and threads, prefetches on a loader thread, and is restarted from its checkpoints. Its
/// *twin* does none of that. The twin is held to the rules after each call, and the trainer to the twin's bits.
class History {
 public:
  using Call = std::function<tbe::Status(Trainer&)>;
  using Lookup = std::function<tbe::Status(Trainer&, Floats& output)>;

  explicit History(std::uint64_t seed);

  Random random;
  Rules rules;
  std::unique_ptr<Server> remote;  // It follows the trainer's files.
  std::unique_ptr<Server> local;   // It follows `publish`.

  const Design& design() const { return rules.design(); }
  Trainer& trainer() { return *trainer_; }
  Trainer& twin() { return *twin_; }
  /// What the twin held at the latest check.
  const Contents& contents() const { return contents_; }

  /// Makes a call on both owners, lets `follow` tell the rules of it, and checks what the owners hold.
  void run(const Call& call, const std::function<void(const Contents& after)>& follow = {});
  /// The call must fail, and change nothing.
  void refuse(const Call& call);
  /// The call must give this output, and change nothing.
  void look_up(const Lookup& call, const Doubles& expected, double tolerance = 2e-5);

  void prefetch(const Source& source);
  /// The trainer prefetches while `work` runs. The twin does so before `work`, or after it.
  void prefetch_beside(const Source& source, bool twin_is_first, const std::function<void()>& work);
  /// Replaces the trainer by one that has loaded a checkpoint and prefetched these batches again.
  void restart(const std::string& path, const std::vector<Source>& in_flight);

  /// Compares all that the trainer holds with the twin.
  void check_trainer();

 private:
  void check(const std::function<void(const Contents& after)>& follow);

  std::unique_ptr<Trainer> trainer_;
  std::unique_ptr<Trainer> twin_;
  Contents contents_;
  bool is_loading_ = false;
};

}  // namespace test::combinations
