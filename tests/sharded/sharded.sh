source "$(dirname "$0")/../examples/checks.sh"

# Open MPI on this host alone, as any user and on however few cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_odls_base_sigkill_timeout=0
export OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
export OMPI_MCA_btl_vader_single_copy_mechanism=none

# The checks now take mpirun's arguments. A job that hangs ends with a status that none of them accepts.
sharded=$program
launch() { timeout --kill-after 10 120 "$MPIEXEC" "$@"; }
program=launch

# 503 lines, so that the last batches are uneven. Two fields give the label away, in part.
awk "$draw"'
  BEGIN {
    for (n = 0; n < 503; ++n) {
      line = label = draw(3) == 0
      for (f = 2; f <= 40; ++f) line = line "\t" (f == 5 || f == 30 ? 4 * label + draw(7) : draw(50))
      print line
    }
  }' >log

# agrees_with_one_process "RANKS..." ARGUMENTS...
agrees_with_one_process() {
  program=$CRITEO run "${@:2}"
  # Ten times the tolerance, so that tables which never changed cannot pass.
  holds "$figure < $constant - 0.01"
  local alone=$figure ranks sharding
  for ranks in $1; do
    for sharding in table row; do
      run -n "$ranks" "$sharded" --sharding $sharding "${@:2}"
      printed "held-out log loss: $figure"
      holds "$figure - $alone <= 0.001 && $alone - $figure <= 0.001"
    done
  done
}

exchanges() {
  for ranks in 2 3; do succeeds -n $ranks "$EXCHANGE_TEST"; done
}

same_loss() { agrees_with_one_process "1 2 3 4" log --epochs 2 --batch-size 50; }

same_loss_with_keys() { agrees_with_one_process "1 2 3 4" log --epochs 2 --batch-size 50 --capacity 60; }

# Some rank has no sample in every step, and only one has any in the last.
tiny_batches() { agrees_with_one_process 3 log --batch-size 2 --dim 2; }

real_data() { agrees_with_one_process "2 3" "$data/criteo/kaggle_head_10000.tsv"; }

memory() {
  peak() { awk '/^rank/ && $(NF - 1) > most { most = $(NF - 1) } END { print most }' out; }
  run -n 1 "$sharded" log
  local alone tables sharding
  alone=$(peak)
  tables=$(awk '/^rank 0/ { print $5 }' out)
  for sharding in table row; do
    run -n 4 "$sharded" log --sharding $sharding
    holds "$(peak) < $alone - 0.6 * $tables"
  done
  refuses "but a rank has 40.00 MiB; all tables need 109.14 MiB, and 2 ranks have 80.00 MiB" \
    -n 2 "$sharded" log --memory 40
}

bad_input() {
  with_field log 7 1 2 >bad
  refuses "rank 0: bad:7: label (field 1) is '2', but must be 0 or 1" -n 3 "$sharded" bad
  [[ $(grep -c "bad:7" err) == 1 ]] || fail "the message is repeated: $(cat err)"
  refuses "rank 2: bad:7: label" -n 2 "$sharded" log : -n 1 "$sharded" bad
  head -n 400 log >short
  refuses "rank 1: the size of the log is 400 here, but 503 on rank 0" -n 1 "$sharded" log : -n 1 "$sharded" short
  refuses "--sharding takes table or row, not 'column'" -n 2 "$sharded" log --sharding column
}

# resumes_with ARGUMENTS...: three epochs in three jobs, each with other ranks and shards, against one job.
resumes_with() {
  local model=(log --dim 2 "$@")
  run -n 1 "$sharded" "${model[@]}" --epochs 3
  local unbroken=$figure
  run -n 3 "$sharded" "${model[@]}" --sharding row --save saved
  [[ $(ls saved/latest | xargs) == "rank-0.safetensors rank-1.safetensors rank-2.safetensors" ]] ||
    fail "saved: $(ls -R saved)"
  holds "$figure > $unbroken + 0.001"
  run -n 2 "$sharded" "${model[@]}" --sharding table --resume saved --save saved
  [[ $(find saved -type f | wc -l) == 2 ]] || fail "the earlier save is left: $(ls -R saved)"
  local two_epochs=$figure
  run -n 4 "$sharded" "${model[@]}" --sharding row --resume saved
  holds "$figure == $unbroken"
  run -n 1 "$sharded" "${model[@]}" --resume saved --lr 0
  holds "$figure == $two_epochs"
}

resumes() { resumes_with; }

resumes_with_keys() { resumes_with --capacity 60; }

bad_checkpoints() {
  refuses "absent holds no finished save" -n 2 "$sharded" log --dim 1 --resume absent
  run -n 2 "$sharded" log --dim 1 --sharding row --save saved
  local saved=$figure
  refuses "has dim 2, but was saved with 1" -n 3 "$sharded" log --dim 2 --resume saved
  # One rank cannot write its shard.
  refuses "rank 1: tbe: cannot save" -n 1 "$sharded" log --dim 1 --epochs 2 --save saved : \
    -n 1 "$sharded" log --dim 1 --epochs 2 --save absent
  run -n 3 "$sharded" log --dim 1 --epochs 0 --resume saved
  holds "$figure == $saved"
  rm saved/latest/rank-1.safetensors
  refuses 'rank 1: tbe: cannot load' -n 2 "$sharded" log --dim 1 --sharding row --resume saved
}

# The others are waiting in an exchange by then.
failing_rank() { refuses "rank 1: tbe: bad id in feature 0, bag 0, position 0: id 23" -n 3 "$EXCHANGE_TEST" 1; }

"$test_case"
