# Shared by the test scripts, which are run as: bash SCRIPT PROGRAM CASE [DATA_DIR]. A case runs in a scratch folder.
set -euo pipefail
export LC_ALL=C
program=$1
test_case=$2
data=${3:-}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# For awk, whose own generator differs between implementations: a whole number below n.
draw='function draw(n) { state = (state ? state : 12345) * 16807 % 2147483647; return int(state / 2147483647 * n) }'

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Runs the program, leaving its output in the file `out`. Skips the test if that needs a GPU and there is none.
succeeds() {
  local status=0
  "$program" "$@" >out 2>err || status=$?
  if [[ $status != 0 ]] && grep -F "found no GPU" err; then exit 77; fi
  [[ $status == 0 ]] || fail "'$*' ended with status $status: $(cat err)"
  [[ ! -s err ]] || fail "'$*' wrote to standard error, which is no terminal: $(cat err)"
}

# The same, leaving the held-out figure in `figure`.
run() {
  succeeds "$@"
  [[ $(tail -n 1 out) =~ \ ([0-9]+\.[0-9]{4})$ ]] || fail "'$*' did not end with a figure: $(cat out)"
  figure=${BASH_REMATCH[1]}
  constant=$(sed -n 's/.* of a constant: //p' out)
}

# holds COMPARISON
holds() { awk "BEGIN { exit !($1) }" || fail "not true: $1"; }

printed() { grep -qF -- "$1" out || fail "no '$1' in: $(cat out)"; }

# refuses MESSAGE ARGUMENTS...
refuses() {
  local status=0
  "$program" "${@:2}" >out 2>err || status=$?
  [[ $status == 1 ]] || fail "'${*:2}' ended with status $status, not 1"
  grep -qF -- "$1" err || fail "no '$1' in: $(cat err)"
}

# with_field FILE LINE FIELD VALUE: a tab-separated file with one field replaced.
with_field() { awk -F '\t' -v OFS='\t' -v n="$2" -v f="$3" -v v="$4" 'NR == n { $f = v } 1' "$1"; }

# same_figure CLEAN_FILE OTHER_FILES...
same_figure() {
  run "$1"
  local clean=$figure file
  for file in "${@:2}"; do
    run "$file"
    [[ $figure == "$clean" ]] || fail "$file gives $figure, but $1 gives $clean"
  done
}

# write_saved_forms FILE HEADER: the same tab-separated rows as other programs save them, in forms/.
write_saved_forms() {
  mkdir forms
  { printf '\xef\xbb\xbf' && cat "$1"; } >forms/byte_order_mark
  { printf '%b\n' "$2" && cat "$1"; } >forms/header
  awk '{ printf "%s\r\n", $0 }' "$1" >forms/crlf
  awk 'NR % 7 == 1 { print ""; print " \t" } 1; END { print "" }' "$1" >forms/blank_lines
  printf '%s' "$(cat "$1")" >forms/no_last_newline
  tr '\n' '\r' <"$1" >forms/bare_cr
  awk -F '\t' '{ for (f = NF; f > 0; --f) printf "%s\t", $f; print "note\t" }' forms/header >forms/named_columns
  sed 's/$/\t/' "$1" >forms/trailing_separator
  sed 's/$/\t\t/' forms/header >forms/empty_columns
  awk -F '\t' 'NR == 1 { for (f = 0; f < NF; ++f) printf "%d%s", f, f < NF - 1 ? "\t" : "\n" } 1' "$1" >forms/numbered
  sed '1s/[0-9][0-9]*/_c&/g' forms/numbered >forms/numbered_after_prefix
  awk '{ print (NR == 1 ? "" : NR - 2) "\t" $0 }' forms/numbered >forms/numbered_rows
  awk '{ print (NR == 1 ? "" : NR - 2) "\t" $0 }' forms/header >forms/numbered_rows_and_names
  tr '\t' ',' <"$1" >forms/commas
  tr '\t' ';' <"$1" >forms/semicolons
  sed 's/,/, /g' forms/commas >forms/spaces
  sed 's/,/","/g; s/.*/"&"/' forms/commas >forms/quotes
  { printf '\xef\xbb\xbf' && tr '\t' ';' <forms/header | awk '{ printf "%s\r\n\r\n", $0 }'; } >forms/all_at_once
  printf 'Export of 5 May\n\nBy Ann\n' | cat - "$1" >forms/titles
  awk -F '\t' 'NR == 1 { printf "\"Export, May\""; for (f = 1; f < NF; ++f) printf "\t"; print "" } 1' forms/header |
    tr '\t' ',' >forms/title_in_a_cell
  printf 'sep=;\r\n' | cat - forms/semicolons >forms/sep_line
  # Only the sep= line says that the header's first comma is no separator.
  { echo '"sep=;"' && tr '\t' ';' <forms/header | sed '1s/^/Day, hour;/; 2,$s/^/7;/'; } >forms/sep_line_and_names
}

# names_titles FILE HEADER: a line that may be a title, or may be damaged, is neither read nor skipped.
names_titles() {
  local title
  printf '%b\n' "$2" | cat - "$1" >with_header
  for title in '2024 export' 'Export, 5 May' 'Export,of,5,May'; do
    echo "$title" | cat - "$1" >bad; refuses "if this line is a title, remove it" bad
    echo "$title" | cat - with_header >bad; refuses "if this line is a title, remove it" bad
  done
  sed '1{h; s/[^\t]//g; s/\t/Export\tMay/; G}' with_header >bad; refuses "bad:1: line 2 holds no number" bad
  echo 'sep=:' | cat - "$1" >bad; refuses "bad:1: this sep= line must name a tab" bad
  { echo Export && with_field "$1" 7 1 x; } >bad; refuses "bad:8: " bad
  printf 'Export\nNothing today\n' >bad; refuses "bad: no line has fields" bad
}

# refuses_unusable_files GOOD_FILE
refuses_unusable_files() {
  refuses "absent: cannot open" absent
  mkdir folder; refuses "folder: cannot read" folder
  : >empty; refuses "empty: the file is empty" empty
  echo "a,b,c" >header; refuses "header: the file has a header but no records" header
  head -n 4 "$1" >four; refuses "four: holding out a fifth takes at least 5" four
  head -n 5 "$1" >five; run five
  printf '\xff\xfe1\x00\t\x00' >utf16; refuses "UTF-16" utf16
  printf '%070000d' 1 >long; refuses "long:1: the line is longer" long
}

# checks_shared_options GOOD_FILE
checks_shared_options() {
  "$program" --help >out
  printed "Usage: "
  run "$1"
  printed "samples/s"
  local default=$figure option
  for option in --dim=64 --epochs=3 --batch-size=7 --lr=0.5 --seed=2; do
    run "$1" "$option"
    [[ $figure != "$default" ]] || fail "$option changes nothing"
  done
  for option in --dim=0 --dim=99999999999 --epochs=-1 --batch-size=2x --lr=nan --seed=; do
    refuses "${option%=*} takes a" "$1" "$option"
  done
  refuses "--help" "$1" --colour
  refuses "--help" "$1" --dim
  refuses "expected one file" "$1" "$1"
}
