#!/usr/bin/env bash
# Host files, in launches on real hosts.
source "$(dirname "$0")/../support/script.sh"
in_cluster -n 2
# shellcheck disable=SC2016
ranks() { on node0 ddpnode run --hostfile hosts -- sh -c 'echo $RANK/$(hostname)/$MASTER_ADDR' | sort | xargs; }

step "with localhost first, the other hosts get a name that leads here"
printf '%s\r\n' 'localhost slots = 2 type=gpu' 'node1 max_slots=1' 'head slots=0' >hosts
equal "$(ranks)" "0/node0/node0 1/node0/node0 2/node1/node0"
printf '%s\n' 127.0.0.1 node0 >hosts
equal "$(ranks)" "0/node0/localhost 1/node0/localhost"

step "a user goes to the remote shell, or there is a warning"
cat >/mnt/bin/rsh <<END
#!/bin/bash
while [[ \$1 == -* ]]; do shift; done
echo "\$1" >>$WORK/logins
exec on "\${1#*@}" sh -c "\${*:2}"
END
printf '%s\n' me@node0 me@node1 >hosts
succeeds ranks
equal "$(<out)" "0/node0/node0 1/node1/node0"
if [[ $("$MPIEXEC" --version 2>&1) == *') 4.'* ]]; then
  contains err "warning: .* not told the host file's User me for node1"
else
  equal "$(sort -u logins)" me@node1
fi

step "a line that is ambiguous starts nothing"
printf '%s\n' node0 '10.77.0.11 node1' >hosts
exits_with 1 on node0 ddpnode run --hostfile hosts -- touch started
contains err "hosts: line 2: '10.77.0.11 node1' is not one host with its settings"
[[ ! -e started ]] || fail "it started"

step "hosts of the allocation, by their place"
printf '%s\n' '+n1 slots=1' +e >hosts
equal "$(LSB_MCPU_HOSTS='a 2 b 4' ddpnode hosts --slots --hostfile hosts)" "b:1 a:2"
