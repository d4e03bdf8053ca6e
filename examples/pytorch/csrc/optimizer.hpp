// An optimizer by its name and the names of its settings.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <tbe/policies/adagrad.hpp>
#include <tbe/policies/adam.hpp>
#include <tbe/policies/rowwise_adagrad.hpp>
#include <tbe/policies/sgd.hpp>
#include <utility>

namespace tbe_torch {

/// Where each setting goes. A flag is set by any value but 0.
class Settings {
 public:
  explicit Settings(std::map<std::string, double> given) : left_(std::move(given)) {}

  void read(tbe::Sgd& /*sgd*/) {}

  void read(tbe::Adagrad& adagrad) {
    take("eps", adagrad.eps);
    take("initial_accumulator", adagrad.initial_accumulator);
  }

  void read(tbe::RowwiseAdagrad& adagrad) {
    take("eps", adagrad.eps);
    take("weight_decay", adagrad.weight_decay);
    take("max_norm", adagrad.max_norm);
    bool decoupled = false;
    take("decoupled", decoupled);
    adagrad.decay = decoupled ? tbe::Decay::decoupled : tbe::Decay::l2;
  }

  void read(tbe::Adam& adam) {
    take("beta1", adam.beta1);
    take("beta2", adam.beta2);
    take("eps", adam.eps);
    take("weight_decay", adam.weight_decay);
    take("rowwise_bias_correction", adam.rowwise_bias_correction);
  }

  void require_none_left(const std::string& optimizer) const {
    if (left_.empty()) return;
    throw std::invalid_argument(optimizer + " has no setting '" + left_.begin()->first + "'; it has lr" + known_);
  }

 private:
  template <class T>
  void take(const std::string& name, T& member) {
    known_ += ", " + name;
    if (const auto found = left_.extract(name)) member = static_cast<T>(found.mapped());
  }

  std::map<std::string, double> left_;
  std::string known_;
};

struct Optimizer {
  std::string name;
  std::map<std::string, double> settings;

  template <class Policy>
  Policy as() const {
    Policy policy;
    Settings reader(settings);
    reader.read(policy);
    reader.require_none_left(name);
    return policy;
  }
};

}  // namespace tbe_torch
