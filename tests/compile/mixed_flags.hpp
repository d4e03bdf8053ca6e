// What each build of mixed_flags_step.cpp reports.
#pragma once

struct Outcome {
  float output;
  int threads;
  int expected_threads;
  bool errors_work;
};

Outcome native();
Outcome bare();
Outcome plain();
Outcome haswell();
Outcome nvcc();
