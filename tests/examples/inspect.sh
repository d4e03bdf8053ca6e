# Cases of tbe_inspect, on the kept sample files.
samples=$(cd "$(dirname "$0")/../io" && pwd)
source "$(dirname "$0")/checks.sh"

# line TEXT: the output has this line, but for the width of its gaps.
line() { tr -s ' ' <out | grep -qxF -- "$1" || fail "no line '$1' in: $(cat out)"; }

describes() {
  succeeds "$samples/version_1/training.safetensors"
  printed "training checkpoint, format 1"
  line "version 3 (0000000000000003)"
  line "step 7"
  printed "partial_rowwise_adam beta1=0.5"
  printed "state: first_moment, second_moment"
  line "checksums: none in this format"

  succeeds "$samples/version_1/delta.safetensors"
  line "from version 3 (0000000000000003)"
  line "item 5 10 from 20 of 100 2 4 int2 2 26"

  succeeds "$samples/fuzz/corpus/pruned.safetensors"
  printed "quantized checkpoint, format 2"
  line "item 1 12 4 3 int4 2 72"
  line "checksums: all match"

  succeeds "$samples/fuzz/corpus/per_table.safetensors"
  grep -q '^user .* adam ' out && grep -q '^item .* rowwise_adagrad ' out || fail "not each table's optimizer: $(cat out)"

  succeeds "$samples/fuzz/corpus/training.safetensors"
  line "dense F32 [2, 3]"
  line "position 12"
}

damage() {
  local good=$samples/fuzz/corpus/training.safetensors
  { head -c -20 "$good" && printf '%020d' 0; } >rows
  refuses "do not match their checksum" rows
  line "position 12"
  sed 's/"position":"12"/"position":"13"/' "$good" >header
  refuses "its header does not match its checksum" header
  succeeds --checksums ignore header
  line "position 13"
  line "checksums: not verified"
  head -c -1 "$good" >short
  refuses "it is truncated" short
  refuses "it is truncated" --checksums ignore short
  refuses "No such file" absent
  refuses "expected a file"
  refuses "takes verify or ignore" --checksums no "$good"
}

"$test_case"
