source "$(dirname "$0")/checks.sh"

# The output is user 1, then item 0 plus twice item 2. At rate 0.5, each step takes (0.5, 1) from user 1, (1.5, 2) from
# item 0 and (3, 4) from item 2. The items' old memory sees only the first step.
two_steps() {
  succeeds
  diff - out <<END
first output: 3 4 110 140
second output: 2.5 3 102.5 130
users: 1 2 2 2
items, old memory: 8.5 18 30 40 47 56
items, new memory: 7 16 30 40 44 52
END
}

"$test_case"
