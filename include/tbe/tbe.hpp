// Table-batched embeddings: everything that a host compiler can build.
#pragma once

#include "cpu/device.hpp"
#include "embedding_bags.hpp"
#include "ops/backward.hpp"
#include "ops/bind.hpp"
#include "ops/faults.hpp"
#include "ops/forward.hpp"
#include "ops/initialize.hpp"
#include "ops/map_bags.hpp"
#include "ops/shapes.hpp"
#include "policies/pooling.hpp"
#include "policies/rowwise_adagrad.hpp"
#include "policies/sgd.hpp"
