source "$(dirname "$0")/checks.sh"

same_loss() {
  local small=(--samples 96 --batch-size 24 --dim 2)
  succeeds "${small[@]}" --cache-rows 0
  printed "0.0 MB on the host"
  local loss
  loss=$(grep 'log loss' out)
  succeeds "${small[@]}" --cache-rows 30
  printed "$loss"
  grep -qE ' [1-9][0-9]* written back' out || fail "no row was written back: $(cat out)"
}

"$test_case"
