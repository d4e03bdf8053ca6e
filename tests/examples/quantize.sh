source "$(dirname "$0")/checks.sh"

column_of() { awk -v format="$1" -v column="$2" '$1 == format { print $column }' out; }

publishes() {
  if [[ -n $data ]]; then run "$data/criteo/kaggle_head_10000.tsv"; else run --samples 20000; fi
  printed "equal a full requantization"
  for format in fp16 bf16 fp8 int8 int4; do
    holds "$(column_of $format 3) < $(column_of fp32 3) + 0.003"
  done
  holds "$(column_of int4 2) < $(column_of fp32 2) / 5"
  holds "$figure < $(column_of int4 3)"
  refuses "missing.tsv" missing.tsv
}

"$test_case"
