source "$(dirname "$0")/checks.sh"

# write_log LINES FIELD: noise with gaps, but for one field (2 to 40) that gives the label away.
write_log() {
  awk -v lines="$1" -v telling="$2" "$draw"'
    BEGIN {
      for (n = 0; n < lines; ++n) {
        line = label = draw(3) == 0
        for (f = 2; f <= 40; ++f) {
          value = f == telling ? 100 * label + 1 : draw(200) - 2
          text = f <= 14 ? value : sprintf("%08x", value + 2)
          line = line "\t" (f != telling && draw(5) == 0 ? "" : text)
        }
        print line
      }
    }'
}
write_log 500 15 >log
header="Label$(printf '\\tI%d' {1..13})$(printf '\\tC%d' {1..26})"

saved_forms() {
  write_saved_forms log "$header"
  awk '{ print (NR == 1 ? "Id" : 1000 + NR) "\t" $0 }' forms/header >forms/leading_id
  awk -F '\t' -v OFS='\t' '$2 != "" { $2 = $2 ".0" } 1' log >forms/counts_as_floats
  awk '{ print NR - 1 "\t" $0 }' log >forms/ids_from_zero
  same_figure log forms/*
  # With no C26 and ids from 0, the first two lines look as if they ended in a separator.
  awk -F '\t' -v OFS='\t' '{ $40 = "" } 1' log >no_c26
  awk '{ print NR - 1 "\t" $0 }' no_c26 >no_c26_with_ids
  same_figure no_c26 no_c26_with_ids
}

malformed_lines() {
  with_field log 7 1 2 >bad; refuses "bad:7: label (field 1) is '2', but must be 0 or 1" bad
  with_field log 1 1 yes >bad; refuses "bad:1: label" bad
  with_field log 8 1 "" >bad; refuses "bad:8: label" bad
  with_field log 9 3 1.5 >bad; refuses "bad:9: I2 (field 3) is '1.5'" bad
  with_field log 500 40 xyz >bad; refuses "bad:500: C26 (field 40) is 'xyz'" bad
  with_field log 11 41 0 >bad; refuses "bad:11: expected 40 fields" bad
  with_field log 12 5 '"3' >bad; refuses "bad:12: field 5 opens a quote" bad
  sed 's/$/\t/; 9s/$/5/' log >bad; refuses "bad:9: expected nothing after field 40" bad
  cut -f 1-39 log >bad; refuses "bad:1: expected 40 fields" bad
  { echo && echo && with_field log 7 1 2; } | awk '{ printf "%s\r\n", $0 }' >bad; refuses "bad:9: label" bad
  names_titles log "$header"
}

unusable_files() { refuses_unusable_files log; }

command_line() { checks_shared_options log; }

generated_log() {
  run
  printed "generated"
  # The weights alone end about 0.06 below the constant, so this needs the factors too.
  holds "$figure < $constant - 0.12"
}

every_column() {
  for field in {2..40}; do
    write_log 300 "$field" >telling
    run telling --dim 1 --lr 0.2 --epochs 10 --batch-size 8
    holds "$figure < $constant - 0.1"
  done
}

last_fifth() {
  run log --epochs 10
  holds "$figure < $constant - 0.1"
  # Training never sees these lines, so it is now confidently wrong about them.
  awk -F '\t' -v OFS='\t' 'NR > 400 { $1 = 1 - $1 } 1' log >flipped
  run flipped --epochs 10
  printed "400 samples to train on, 100 held out"
  holds "$figure > $constant + 0.1"
}

real_data() {
  run "$data/criteo/kaggle_head_10000.tsv"
  holds "$figure <= 0.48"
  for file in kaggle_spread_4584.csv terabyte_day0_10000.tsv; do
    run "$data/criteo/$file"
    holds "$figure < $constant"
  done
}

# close_to FIGURE TOLERANCE
close_to() { holds "$figure - $1 <= $2 && $1 - $figure <= $2"; }

# optimizers_learn MARGIN [FILE]
optimizers_learn() {
  local optimizer seen=
  for optimizer in rowwise_adagrad adam sgd ftrl_and_adagrad; do
    run --optimizer "$optimizer" "${@:2}"
    holds "$figure < $constant - $1"
    [[ $seen != *"$figure"* ]] || fail "$optimizer gives $figure, as another optimizer does"
    seen+=" $figure"
  done
}

# sixteen_bits_match [FILE]
sixteen_bits_match() {
  run --precision fp32 "$@"
  local full=$figure precision
  for precision in fp16 bf16; do
    run --precision "$precision" "$@"
    holds "$figure < $constant"
    close_to "$full" 0.003
  done
}

# no_worse_with "OPTIONS" [FILE]
no_worse_with() {
  run "${@:2}"
  local plain=$figure
  run $1 "${@:2}"
  holds "$figure <= $plain"
}

keys() {
  # Two tables for each distinct value of a category in the training part. A missing value counts as one.
  local distinct
  distinct=$(awk -F '\t' 'NR <= 400 { for (f = 15; f <= 40; ++f) n += !seen[f, $f]++ } END { print 2 * n }' log)
  run log --keys --epochs 10
  printed "keys: $distinct held, 0 evicted, 0 refused"
  holds "$figure < $constant - 0.1"
  run log --capacity 50 --batch-size 8 --epochs 3
  printed "keys: $((2 * (25 * 50 + 2))) held"
  grep -qE ' [1-9][0-9]* evicted, 0 refused' out || fail "nothing was evicted: $(cat out)"
  holds "$figure < $constant - 0.05"
  run log --capacity 2
  grep -qE ' [1-9][0-9]* refused' out || fail "nothing was refused: $(cat out)"
  run log --admit-after 5
  printed "keys: 0 held"
  refuses "--capacity takes a" log --capacity 0
}

# admits_repeated_keys FILE BATCH_SIZE ARGUMENTS...: two keys for each value that is in two training batches.
admits_repeated_keys() {
  local repeated
  repeated=$(awk -F '\t' -v size="$2" -v lines="$(wc -l <"$1")" '
    NR <= lines - int(lines / 5) {
      for (f = 15; f <= 40; ++f) if (!seen[f, $f, int((NR - 1) / size)]++) n += ++batches[f, $f] == 2
    }
    END { print 2 * n }' "$1")
  run "$1" --admit-after 2 --batch-size "${@:2}"
  printed "admitted: $repeated keys"
}

# What the last run said of its keys.
key_report() { grep -E '^(keys|admitted): ' out; }

loader() {
  run log --admit-after 2 --batch-size 16 --dim 2 --in-flight 1
  local in_turn=$figure admitted in_flight
  admitted=$(key_report)
  # With room for every key, it does not matter how far ahead the loader is. 64 is more than the log has batches.
  for in_flight in 2 5 64; do
    run log --admit-after 2 --batch-size 16 --dim 2 --in-flight $in_flight
    [[ $figure == "$in_turn" && $(key_report) == "$admitted" ]] || fail "--in-flight $in_flight gives: $(cat out)"
  done
  # Without it, the keys of the batches in flight take up rows.
  run log --capacity 20 --batch-size 16 --in-flight 1
  printed " 0 refused"
  run log --capacity 20 --batch-size 16 --in-flight 3
  grep -qE ' [1-9][0-9]* refused' out || fail "nothing was refused: $(cat out)"
  # The loader ends when a step throws.
  refuses "training diverged" log --optimizer sgd --lr 10 --batch-size 8
  refuses "--in-flight takes a" log --in-flight 0
}

clipping() {
  admits_repeated_keys log 16 --dim 2
  local unclipped=$figure
  admits_repeated_keys log 16 --dim 2 --clip 100000
  [[ $figure == "$unclipped" ]] || fail "a limit that is never reached gives $figure, not $unclipped"
  admits_repeated_keys log 16 --dim 2 --lr 0
  local untrained=$figure
  admits_repeated_keys log 16 --dim 2 --clip 0
  [[ $figure == "$untrained" ]] || fail "a limit of 0 gives $figure, not $untrained"
  # The rate at which `loader` sees a run diverge.
  run log --optimizer sgd --lr 10 --batch-size 8 --clip 0.02
  holds "$figure < $constant"
  refuses "--clip takes a" log --clip -1
}

total_of_seeds() {
  for seed in 1 2 3 4 5; do
    run --seed $seed "$@" >&2
    echo "$figure"
  done | awk '{ total += $1 } END { print NR == 5 ? total : "failed)" }'
}

real_data_features() {
  for file in kaggle_head_10000.tsv kaggle_spread_4584.csv terabyte_day0_10000.tsv; do
    # Keys start from other random values, and a seed alone moves these small logs' loss by up to 0.002.
    holds "$(total_of_seeds --keys "$data/criteo/$file") <= $(total_of_seeds "$data/criteo/$file")"
    no_worse_with --optimizer=ftrl_and_adagrad "$data/criteo/$file"
  done
}

other_optimizers() { optimizers_learn 0.12; }

sixteen_bits() { sixteen_bits_match; }

real_data_combinations() {
  optimizers_learn 0.04 "$data/criteo/kaggle_head_10000.tsv"
  for file in kaggle_head_10000.tsv kaggle_spread_4584.csv terabyte_day0_10000.tsv; do
    sixteen_bits_match "$data/criteo/$file"
  done
}

missing_combinations() {
  local offered="(rowwise_adagrad, fp32) (rowwise_adagrad, fp16) (rowwise_adagrad, bf16) (adam, fp32) (sgd, fp32)"
  offered+=" (ftrl_and_adagrad, fp32)"
  succeeds --help
  printed "$offered"
  refuses "not compiled for (adam, fp16); it has $offered" log --optimizer adam --precision fp16
  refuses "not compiled for (ftrl, fp32); it has $offered" log --optimizer ftrl
  refuses "not compiled for (rowwise_adagrad, fp8)" log --precision fp8
  refuses "--device takes cpu or cuda, not 'gpu'" log --device gpu
}

# resumes ARGUMENTS...
resumes() {
  run log "$@" --epochs 2 --save unbroken
  local unbroken=$figure
  run log "$@" --save resumed
  [[ $figure != "$unbroken" ]] || fail "the second epoch changes nothing"
  run log "$@" --resume resumed --save resumed
  [[ $figure == "$unbroken" ]] || fail "resuming gives $figure, not $unbroken"
  cmp unbroken resumed
}

save_and_resume() {
  resumes --dim 1 --optimizer adam
  resumes --dim 1 --optimizer ftrl_and_adagrad --capacity 60 --admit-after 2 --batch-size 16
  resumes --dim 2 --precision fp16
  local saved=$figure
  run log --dim 2 --precision fp16 --resume resumed --lr 0
  [[ $figure == "$saved" ]] || fail "--lr does not replace the saved rate"
  refuses "has dim 3, but was saved with 2" log --dim 3 --precision fp16 --resume resumed
  refuses "is fp32, but was saved as fp16" log --dim 2 --resume resumed
  head -c 100000 resumed >short; refuses "short: it is truncated" log --resume short
  refuses "cannot save absent/model" log --dim 1 --save absent/model
}

# clips_and_resumes LIMIT "STEP:IN_FLIGHT..." ARGUMENTS...: clipping changes the loss and no key, and to stop after any
# of those steps and resume changes nothing at all.
clips_and_resumes() {
  run "${@:3}"
  local unclipped=$figure admitted stop clipped=("${@:3}" --clip "$1")
  admitted=$(key_report)
  run "${clipped[@]}" --save unbroken
  local unbroken=$figure
  holds "$figure != $unclipped && $figure < $constant"
  [[ $(key_report) == "$admitted" ]] || fail "clipping gives $(key_report), not $admitted"
  for stop in $2; do
    run "${clipped[@]}" --stop-after "${stop%:*}" --save resumed
    printed "batches in flight: ${stop#*:}"
    [[ $figure != "$unbroken" ]] || fail "the steps after ${stop%:*} change nothing"
    run "${clipped[@]}" --resume resumed --save resumed
    [[ $figure == "$unbroken" && $(key_report) == "$admitted" ]] || fail "resuming at ${stop%:*} gives: $(cat out)"
    cmp unbroken resumed
  done
}

resume_in_the_middle() {
  # An epoch has 25 steps, and the tables are so small that they evict and refuse keys.
  local small=(log --dim 2 --capacity 30 --admit-after 2 --batch-size 16)
  clips_and_resumes 5 "1:3 12:3 23:2 24:1" "${small[@]}" --epochs 2
  grep -qE ' [1-9][0-9]* evicted, [1-9][0-9]* refused' out || fail "the tables have room: $(cat out)"
  clips_and_resumes 5 "12:1" "${small[@]}" --in-flight 1 --precision fp16
  clips_and_resumes 5 "3:8" "${small[@]}" --in-flight 8 --optimizer ftrl_and_adagrad
  clips_and_resumes 50 "400:3" --dim 2 --capacity 2000 --admit-after 2 --batch-size 512

  # Without clipping, and with stops in the middle of the second epoch and at its end.
  run "${small[@]}" --epochs 3 --save unbroken
  run "${small[@]}" --epochs 3 --stop-after 30 --save resumed
  printed "stopped after sample 80;"
  refuses "middle of 400 samples with --batch-size 16 --in-flight 3" "${small[@]}" --resume resumed --batch-size 8
  refuses "cannot resume on 400 samples with --batch-size 16 --in-flight 2" "${small[@]}" --resume resumed --in-flight 2
  head -n 100 log >short; refuses "cannot resume on 80 samples" short "${small[@]:1}" --resume resumed
  run "${small[@]}" --epochs 2 --stop-after 20 --resume resumed --save resumed
  run "${small[@]}" --resume resumed --save resumed
  cmp unbroken resumed
  refuses "cannot save absent/model" "${small[@]}" --stop-after 3 --save absent/model
}

real_data_resume() {
  local file=$data/criteo/kaggle_head_10000.tsv
  admits_repeated_keys "$file" 128 --clip 10
  clips_and_resumes 10 "30:3" "$file" --admit-after 2 --capacity 1000
  holds "$figure <= 0.48"
  clips_and_resumes 10 "30:3" "$data/criteo/terabyte_day0_10000.tsv" --capacity 300
}

cuda_resume_in_the_middle() {
  head -n 60 log >short
  clips_and_resumes 2 "2:3" short --device cuda --dim 1 --lr 0.5 --capacity 10 --batch-size 8
  local cuda=$figure admitted
  admitted=$(grep '^admitted: ' out)
  run short --dim 1 --lr 0.5 --capacity 10 --batch-size 8 --clip 2
  close_to "$cuda" 0.0005
  printed "$admitted"
}

cuda_real_data_resume() {
  head -n 1000 "$data/criteo/kaggle_head_10000.tsv" >short
  clips_and_resumes 10 "2:3" short --device cuda --admit-after 2 --capacity 100
}

cuda_save_and_resume() {
  head -n 40 log >short && mv short log
  resumes --device cuda --dim 1
  run log --dim 1 --resume resumed
}

built_without_checkpoints() {
  refuses "built without checkpoints" log --save model
  refuses "built without checkpoints" log --resume model
}

built_without_cuda() { refuses "needs a build with -DTBE_BUILD_CUDA=ON" log --device cuda; }

missing_cuda_combination() {
  succeeds --help
  printed "cuda  (rowwise_adagrad, fp32)"
  refuses "not compiled for (sgd, fp32); it has (rowwise_adagrad, fp32)" log --device cuda --optimizer sgd
}

# cuda_matches_cpu ARGUMENTS...
cuda_matches_cpu() {
  run "$@"
  local cpu=$figure
  run --device cuda "$@"
  close_to "$cpu" 0.0005 # The same to three decimals.
  # Far more than that tolerance, so that tables which never changed cannot pass.
  holds "$figure < $constant - 0.01"
}

# host_waits ARGUMENTS...: how often the host waited, allocated or freed. Only the interpreter counts them.
host_waits() {
  rm -f counts
  PTXSIM_STATS=counts run --device cuda "$@"
  [[ ! -e counts ]] || grep -oE '"(syncs|allocations|frees)":[0-9]+' counts
}

cuda() {
  # A factor of 9 is one more than a sample has lanes, and the last batch of each pass is short.
  cuda_matches_cpu log --dim 9 --lr 0.2 --batch-size 48
  head -n 5 log >shorter
  head -n 20 log >short
  local two_steps eight_steps options
  for options in "" "--clip 1 --capacity 100"; do
    two_steps=$(host_waits shorter --dim 1 --batch-size 2 $options)
    eight_steps=$(host_waits short --dim 1 --batch-size 2 $options)
    [[ $two_steps == "$eight_steps" ]] || fail "a step waits or allocates: $two_steps became $eight_steps"
  done
}

cuda_keys() {
  head -n 120 log >short
  cuda_matches_cpu short --dim 2 --lr 0.2 --batch-size 24 --capacity 100
}

cuda_real_data() { cuda_matches_cpu "$data/criteo/kaggle_head_10000.tsv"; }

"$test_case"
