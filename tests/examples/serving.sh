source "$(dirname "$0")/checks.sh"

declare -A running=()
trap 'kill -9 "${running[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

# The tables start so small that they evict keys and grow several times.
quickly=(--steps 8 --capacity 128 --pause 0)
never=1000000

# start LOG ARGUMENTS...: runs the program in the background.
start() {
  : >"$1"
  "$program" "${@:2}" >>"$1" 2>&1 &
  running[$1]=$!
}

# wait_for LOG PATTERN. The limit only ends a test that would hang.
wait_for() {
  local limit=$((SECONDS + 300))
  until grep -qE -- "$2" "$1"; do
    kill -0 "${running[$1]}" 2>/dev/null && ((SECONDS < limit)) || grep -qE -- "$2" "$1" ||
      fail "no '$2' in $1: $(cat "$1")"
    sleep 0.01
  done
}

kill_now() {
  local status=0
  kill -9 "${running[$1]}"
  wait "${running[$1]}" 2>/dev/null || status=$?
  unset "running[$1]"
  [[ $status == 137 ]] || fail "$1 had ended before it was killed: $(cat "$1")"
}

finishes() {
  wait_for "$1" '^finished at version'
  wait "${running[$1]}" || fail "$1 failed: $(cat "$1")"
  unset "running[$1]"
}

version_in() { sed -n 's/^finished at version \([0-9]* ([0-9a-f]*)\).*/\1/p' "$1"; }

# serves_like LOG: that server ended at the version of the one in `out`, with the same predictions.
serves_like() {
  finishes "$1"
  [[ $(tail -n 4 "$1") == "$(tail -n 4 out)" ]] || fail "$1 ends with $(tail -n 4 "$1"), and not $(tail -n 4 out)"
}

# deliver FILES...: into the folder `fed`, each of them whole.
deliver() {
  mkdir -p fed
  local file
  for file; do cp "$file" arriving && mv arriving "fed/${file##*/}"; done
}

kill_and_restart() {
  start first_server serve live --until $never
  start survivor serve live --until $never --threads 1
  wait_for first_server '^waiting for'
  start first_trainer train live "${quickly[@]}" --pause 10 --save-every 4 --until $never
  wait_for first_server '^opened version ([4-9]|[1-9][0-9]+),'
  refuses "another trainer is using live" train live
  kill_now first_server
  kill_now first_trainer

  # The end depends on how far the trainer got, so that there is work left however slowly this script runs.
  local last=$(($(ls live | sed -n 's/\.delta$//p' | sort -n | tail -n 1) + 20))
  start server serve live --until $last
  wait_for server '^opened version'
  start trainer train live "${quickly[@]}" --save-every 4 --until $last
  finishes trainer
  grep -q '^resumed at version [1-9]' trainer || fail "the trainer did not resume: $(cat trainer)"
  wait_for survivor "^opened version $last,"
  kill_now survivor

  succeeds train unbroken "${quickly[@]}" --save-every $never --until $last
  printed 'grew "movie"'
  cmp unbroken/training.safetensors live/training.safetensors
  (($(ls live | wc -l) <= 7)) || fail "old files are left: $(ls live)"

  run serve unbroken --until $last
  printed "opened version $last,"
  [[ $(version_in out) == "$(version_in trainer)" ]] || fail "the server is not at the trainer's version"
  serves_like server
  holds "$figure < 0.92 * $constant"
  grep -qE '^10000 held-out ratings: [1-9][0-9]* absent keys' out || fail "no key is absent: $(cat out)"
  grep -qE "^version $last: .* median [0-9]+ us, p99 [0-9]+ us; behind by [0-9]+ versions, [0-9]+ ms" server ||
    fail "no latency and lag in: $(cat server)"
}

# With no later checkpoint to open, only the deltas can bring the rows, the growth and the dense weights.
follows_deltas() {
  succeeds train all "${quickly[@]}" --until 0
  deliver all/quantized.safetensors
  start server serve fed --until 12
  wait_for server '^opened version 0, and caught up to 0'
  succeeds train all "${quickly[@]}" --until 12
  deliver all/{2..12}.delta
  wait_for server '^version 0: .* behind by 12 versions, [1-9]'
  deliver all/1.delta
  run serve all --until 12
  serves_like server
  ! grep refused server || fail "a delta was refused"
}

# The trainer goes back to version 3 and trains differently, while the server is at version 5.
trainer_goes_back() {
  succeeds train new "${quickly[@]}" --until 3
  cp -r new old
  succeeds train old "${quickly[@]}" --until 5
  deliver new/quantized.safetensors old/{4,5}.delta
  start server serve fed --until 8
  wait_for server '^opened version 3, and caught up to 5'

  succeeds train new "${quickly[@]}" --until 8 --lr 0.3
  deliver new/{4..8}.delta
  run serve new --until 8
  serves_like server
  grep -q '^refused delta 6: .*another history' server || fail "no refusal in: $(cat server)"

  # A trainer removes the deltas that are past its checkpoint.
  cp new/{6..8}.delta old
  succeeds train old "${quickly[@]}" --until 5
  [[ -e old/5.delta && ! -e old/6.delta ]] || fail "the wrong deltas are left: $(ls old)"
}

damaged_files() {
  mkdir damaged
  succeeds train all "${quickly[@]}" --until 1
  deliver all/quantized.safetensors
  succeeds train all "${quickly[@]}" --until 2
  { head -c -200 all/quantized.safetensors && printf '%0200d' 0; } >damaged/quantized.safetensors
  head -c 3000 all/2.delta >damaged/2.delta
  refuses "damaged/quantized.safetensors" serve damaged

  start server serve fed --until 3
  deliver damaged/2.delta
  wait_for server '^refused delta 2'
  deliver damaged/quantized.safetensors
  wait_for server '^refused the checkpoint'
  succeeds train all "${quickly[@]}" --until 3
  deliver all/quantized.safetensors
  run serve all --until 3
  serves_like server
}

command_line() {
  succeeds --help; printed "Usage: "
  succeeds train --help; printed "--save-every"
  refuses "start with 'train' or 'serve'"
  refuses "no folder given" serve
  refuses "--threads takes a" serve folder --threads 0
  refuses "--help" serve folder --lr 1
  refuses "absent: cannot open" train folder --ratings absent
  seq 20 | awk '{ print $1 % 3 "," $1 "000000000007," $1 % 5 }' >ratings
  refuses "ratings is not a folder" train ratings
  succeeds train folder --ratings ratings --steps 1 --until 1
  run serve folder --ratings ratings --until 1
  refuses "was trained on other ratings" train folder
  truncate -s 2000 folder/training.safetensors
  refuses "folder/training.safetensors" train folder --ratings ratings
}

real_data() {
  local options=(folder --ratings "$data/ml-100k/u.data" --until 10)
  succeeds train "${options[@]}" --steps 400
  run serve "${options[@]}"
  holds "$figure <= 0.934"
}

"$test_case"
